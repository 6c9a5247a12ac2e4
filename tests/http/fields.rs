//! The rate limit headers.

use std::time::Duration;

use keypace::FakeClock;
use keypace::http::RateLimitLayer;
use keypace::policy::RuleTable;

use crate::server::*;

/// Each item's name and integer parameters, as an independent parser reads them.
fn parse(field: &str) -> Vec<(String, Vec<(String, i64)>)> {
    let list: sfv::List = sfv::Parser::new(field).parse().unwrap();
    let read = |entry| {
        let sfv::ListEntry::Item(item) = entry else { panic!("{field} has an inner list") };
        let parameters = item.params.iter();
        (
            item.bare_item.as_string().unwrap().as_str().to_owned(),
            parameters
                .map(|(key, value)| (key.as_str().into(), value.as_integer().unwrap().into()))
                .collect(),
        )
    };
    list.into_iter().map(read).collect()
}

#[tokio::test]
async fn every_response_lists_each_limit() {
    let limits = vec![limit("minute", "2/min"), limit("day", "fixed-window 5000/day")];
    let mut client = client_of(hello().layer(frozen(all(limits)))).await;
    for (path, status, state) in [
        ("/", 200, r#""minute";r=1;t=30, "day";r=4999;t=86400"#),
        ("/missing", 404, r#""minute";r=0;t=60, "day";r=4998;t=86400"#),
        ("/", 429, r#""minute";r=0;t=30, "day";r=4998;t=86400"#),
    ] {
        let reply = client.get(path).await;
        assert_eq!((reply.status(), reply.header("ratelimit")), (status, Some(state)));
        assert_eq!(
            reply.header("ratelimit-policy"),
            Some(r#""minute";q=2;w=60, "day";q=5000;w=86400"#)
        );
        assert_eq!(reply.header("retry-after"), (status == 429).then_some("30"));
        assert_eq!(reply.header("x-ratelimit-limit"), None);
    }
}

#[tokio::test]
async fn an_independent_parser_reads_any_name() {
    let long = "é".repeat(300);
    let names = [
        "a \"quoted\" \\ name",
        "two\r\nlines: x",
        "naïve 限制",
        "100%22",
        "a\", \"b\";q=1",
        "",
        "\0\x7f",
        &long,
    ];
    let lists = names.iter().map(std::slice::from_ref).chain([&names[..]]);
    for names in lists {
        let limits = names.iter().map(|name| limit(name, "1/min")).collect();
        let mut client = client_of(hello().layer(frozen(all(limits)))).await;
        for reply in [client.get("/").await, client.get("/").await] {
            for (field, parameters) in
                [("ratelimit-policy", [("q", 1), ("w", 60)]), ("ratelimit", [("r", 0), ("t", 60)])]
            {
                let items = parse(reply.header(field).unwrap());
                assert_eq!(items.len(), names.len());
                for ((read, figures), name) in items.iter().zip(names) {
                    assert_eq!(
                        percent_encoding::percent_decode_str(read).decode_utf8().unwrap(),
                        *name
                    );
                    assert_eq!(*figures, parameters.map(|(key, value)| (key.to_owned(), value)));
                }
            }
        }
    }
}

#[tokio::test]
async fn a_window_is_whole_seconds_and_never_zero() {
    for (rule, expected) in [
        ("10/100ms", r#""r";q=100;w=1"#),
        ("3/1500ms", r#""r";q=4;w=2"#),
        ("1_000_000_000_000/ns", r#""r";q=999999999999999;w=1"#),
        ("fixed-window 9/month", r#""r";q=9"#),
    ] {
        let reply = client_of(hello().layer(frozen(limit("r", rule)))).await.get("/").await;
        assert_eq!(reply.header("ratelimit-policy"), Some(expected));
        assert_eq!(parse(expected).len(), 1);
    }
}

#[tokio::test]
async fn retry_after_is_rounded_up_and_enough() {
    for (rule, wait) in
        [("1/200ms", 1), ("1/1500ms", 2), ("1/2s", 2), ("1/ns", 1), ("sliding-counter 1/s", 2)]
    {
        let clock = FakeClock::new();
        let layer = RateLimitLayer::new(policy(limit("r", rule), &clock));
        let mut client = client_of(hello().layer(layer)).await;
        assert_eq!(client.get("/").await.status(), 200);
        assert_eq!(client.get("/").await.header("retry-after"), Some(&*wait.to_string()), "{rule}");
        clock.advance(Duration::from_secs(wait));
        assert_eq!(client.get("/").await.status(), 200, "{rule}");
    }
}

#[tokio::test]
async fn a_hidden_or_shadow_rule_is_not_shown() {
    let limits =
        vec![limit("login", "1/min").with_headers(false), limit("trial", "1/h").with_shadow(true)];
    let mut client = client_of(hello().layer(frozen(all(limits)).with_legacy_headers())).await;
    for status in [200, 429] {
        let reply = client.get("/").await;
        assert_eq!(
            (reply.status(), reply.header("retry-after")),
            (status, (status == 429).then_some("60"))
        );
        assert!(!format!("{:?}", reply.0).contains("ratelimit"), "{:?}", reply.0);
    }
}

#[tokio::test]
async fn the_legacy_headers_describe_the_tightest_limit() {
    let limits = vec![limit("day", "900/day"), limit("minute", "2/min"), limit("hour", "50/h")];
    let mut client = client_of(hello().layer(frozen(all(limits)).with_legacy_headers())).await;
    for expected in [["2", "1", "30"], ["2", "0", "60"], ["2", "0", "30"]] {
        let reply = client.get("/").await;
        let read = |name| reply.header(&format!("x-ratelimit-{name}")).unwrap().to_owned();
        assert_eq!(["limit", "remaining", "reset"].map(read), expected);
    }
}

#[tokio::test]
async fn the_headers_follow_the_tier_and_a_reload() {
    let policy = policy(RuleTable::from_toml(SAMPLE).unwrap(), &FakeClock::new());
    let layer = RateLimitLayer::new(policy.clone()).key_header("x-api-key".parse().unwrap());
    let mut client = client_of(hello().layer(layer)).await;
    let mut shown = async |key| {
        let reply = client.send("GET", "/", &[("x-api-key", key)]).await;
        reply.header("ratelimit-policy").unwrap().to_owned()
    };
    assert_eq!(shown("nobody").await, r#""minute";q=60;w=60"#);
    assert_eq!(shown("demo-paid").await, r#""minute";q=1000;w=60, "day";q=1000000;w=86400"#);
    policy.set_resolver(RuleTable::from_toml(&SAMPLE.replace("60/min", "7/s")).unwrap()).unwrap();
    assert_eq!(shown("nobody").await, r#""minute";q=7;w=1"#);
}

#[tokio::test]
async fn stacked_layers_both_show() {
    let app = hello().layer(frozen(limit("inner", "5/s"))).layer(frozen(limit("outer", "9/s")));
    let reply = client_of(app).await.get("/").await;
    let lines: Vec<_> = reply.0.headers().get_all("ratelimit").iter().collect();
    assert_eq!(lines, [r#""inner";r=4;t=1"#, r#""outer";r=8;t=1"#]);
}
