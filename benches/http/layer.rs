//! The time that each layer adds to a request, with no socket in the way.

use std::convert::Infallible;
use std::hint::black_box;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use axum::body::Body;
use axum::extract::{ConnectInfo, Request};
use axum::http::{HeaderName, HeaderValue};
use axum::response::{IntoResponse, Response};
use axum::routing::{Router, get};
use governor::middleware::StateInformationMiddleware;
use keypace::http::RateLimitLayer;
use tower::util::MapResponseLayer;
use tower::{Layer, Service, service_fn};
use tower_governor::GovernorLayer;
use tower_governor::governor::GovernorConfigBuilder;
use tower_governor::key_extractor::PeerIpKeyExtractor;

use crate::GENEROUS;
use crate::rounds::{Contender, race};

pub(crate) fn app() -> Router {
    Router::new().route("/", get("hello"))
}

pub(crate) fn ours() -> RateLimitLayer {
    RateLimitLayer::by_address(GENEROUS.parse().unwrap())
}

/// The same rule, by peer address, with its headers on.
pub(crate) fn theirs() -> GovernorLayer<PeerIpKeyExtractor, StateInformationMiddleware, Body> {
    let mut config = GovernorConfigBuilder::default();
    config.per_nanosecond(1).burst_size(1_000_000_000);
    GovernorLayer::new(config.use_headers().finish().unwrap())
}

/// No limiter at all: what it costs just to be a layer and add the two fields.
fn fixed_fields(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.append(
        const { HeaderName::from_static("ratelimit-policy") },
        const { HeaderValue::from_static(r#""default";q=1;w=1"#) },
    );
    headers.append(
        const { HeaderName::from_static("ratelimit") },
        const { HeaderValue::from_static(r#""default";r=1;t=1"#) },
    );
    response
}

pub(crate) trait Handler:
    Service<Request, Response = Response, Error = Infallible> + 'static
{
}

impl<S: Service<Request, Response = Response, Error = Infallible> + 'static> Handler for S {}

pub(crate) fn hello() -> impl Handler<Future: Send> + Copy + Send {
    service_fn(|request: Request| {
        drop(black_box(request));
        std::future::ready(Ok("hello".into_response()))
    })
}

fn calling(name: &'static str, service: impl Handler) -> Contender<'static> {
    calling_from(name, vec![[203, 0, 113, 7].into()], service)
}

/// Sends `service` a request from each of `peers` in turn.
pub(crate) fn calling_from(
    name: &'static str,
    peers: Vec<IpAddr>,
    mut service: impl Handler,
) -> Contender<'static> {
    let mut next = 0;
    Contender::new(name, move || {
        next = if next + 1 < peers.len() { next + 1 } else { 0 };
        let mut request = Request::new(Body::empty());
        request.extensions_mut().insert(ConnectInfo(SocketAddr::new(peers[next], 4711)));
        let cx = &mut Context::from_waker(Waker::noop());
        assert!(service.poll_ready(cx).is_ready());
        let Poll::Ready(Ok(response)) = pin!(service.call(black_box(request))).poll(cx) else {
            unreachable!("nothing here waits")
        };
        assert!(black_box(&response).status().is_success());
    })
}

fn report(title: &str, mut contenders: [Contender<'_>; 5]) {
    let times = race(&mut contenders, 20_000);
    println!("\n| {title} | ns | added | over tower_governor's |\n|---|---|---|---|");
    for (contender, time) in contenders.iter().zip(&times) {
        let (name, added) = (contender.name, time - times[0]);
        println!("| {name} | {time:.0} | {added:.0} | {:.2} |", added / (times[1] - times[0]));
    }
}

pub(crate) fn run() {
    let inner = hello();
    let constant = MapResponseLayer::new(fixed_fields);
    report(
        "around a service",
        [
            calling("bare", inner),
            calling("tower_governor", theirs().layer(inner)),
            calling("keypace", ours().layer(inner)),
            calling("keypace, with_admission", ours().with_admission().layer(inner)),
            calling("two constant fields, no limiter", constant.layer(inner)),
        ],
    );
    // `with_state` builds the routes once, as `axum::serve` does.
    report(
        "in an axum Router",
        [
            calling("bare", app().with_state(())),
            calling("tower_governor", app().layer(theirs()).with_state(())),
            calling("keypace", app().layer(ours()).with_state(())),
            calling("keypace, with_admission", app().layer(ours().with_admission()).with_state(())),
            calling("two constant fields, no limiter", app().layer(constant).with_state(())),
        ],
    );
}
