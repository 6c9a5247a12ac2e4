//! The HTTP methods that a route can name.

const NAMES: [&str; 9] =
    ["GET", "POST", "PUT", "DELETE", "PATCH", "OPTIONS", "CONNECT", "TRACE", "QUERY"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Method(usize);

impl Method {
    /// In any letter case. `HEAD` is `GET`, because servers hand it to the same handler.
    #[inline]
    pub(super) fn parse(name: &str) -> Option<Self> {
        let name = if name.eq_ignore_ascii_case("HEAD") { "GET" } else { name };
        NAMES.iter().position(|known| known.eq_ignore_ascii_case(name)).map(Self)
    }

    pub(super) fn name(self) -> &'static str {
        NAMES[self.0]
    }

    pub(super) fn all_names() -> String {
        NAMES.join(", ")
    }
}

/// The routes that share one path pattern, by position.
#[derive(Clone, Default)]
pub(super) struct ByMethod {
    named: Vec<(Method, usize)>,
    any: Option<usize>,
}

impl ByMethod {
    /// Adds `route` for `methods`, or for any if there are none. False if one of them is taken.
    pub(super) fn insert(&mut self, methods: &[Method], route: usize) -> bool {
        if methods.is_empty() {
            return self.any.replace(route).is_none();
        }
        let free = self.named.iter().all(|(method, _)| !methods.contains(method));
        self.named.extend(methods.iter().map(|&method| (method, route)));
        free
    }

    #[inline(always)]
    pub(super) fn get(&self, method: Option<&str>) -> Option<usize> {
        if self.named.is_empty() {
            return self.any;
        }
        let method = method.and_then(Method::parse);
        let named = self.named.iter().find(|(named, _)| Some(*named) == method);
        named.map(|&(_, route)| route).or(self.any)
    }
}
