//! What a refused request gets, and what the inner service keeps.

use axum::Json;
use axum::response::IntoResponse;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use keypace::http::{RateLimitLayer, Refusal};
use keypace::policy::{KeyBy, Limit, Policy};
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};

use crate::client::Client;
use crate::server::*;

#[tokio::test]
async fn plain_hyper_is_limited_by_the_address_that_it_passes_on() {
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        let (stream, peer) = listener.accept().await.unwrap();
        let service = ServiceBuilder::new()
            .map_request(move |mut request: Request<Incoming>| {
                request.extensions_mut().insert(peer);
                request
            })
            .layer(frozen(limit("r", "1/min")))
            .service_fn(|_| async {
                Ok::<_, hyper::Error>(Response::new(Full::<Bytes>::from("hello")))
            });
        let server = hyper::server::conn::http1::Builder::new();
        server.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)).await
    });
    let mut client = Client::connect(address).await;
    assert_eq!(client.get("/").await.body(), "hello");
    let reply = client.get("/").await;
    assert_eq!((reply.status(), reply.body()), (429, "Too many requests. Retry in 60 s.\n"));
}

#[tokio::test]
async fn the_inner_error_comes_through_as_it_is() {
    #[derive(Debug, PartialEq)]
    struct Broken;
    let inner = service_fn(|_: Request<()>| async { Err::<Response<String>, _>(Broken) });
    let service = frozen(Limit::new("r", "1/min".parse().unwrap(), KeyBy::Global)).layer(inner);
    assert_eq!(service.clone().oneshot(Request::new(())).await.unwrap_err(), Broken);
    let refused = service.oneshot(Request::new(())).await.unwrap();
    assert!(matches!(refused.extensions().get(), Some(Refusal::Limited(_))));
}

#[tokio::test]
async fn the_body_can_be_replaced() {
    let layer = frozen(limit("minute", "1/min")).respond_with(|refusal| {
        let Refusal::Limited(verdict) = refusal else { panic!("{refusal}") };
        Json((verdict.refused_by().unwrap().name(), refusal.retry_after_secs())).into_response()
    });
    let mut client = client_of(hello().layer(layer)).await;
    assert_eq!(client.get("/").await.status(), 200);
    let reply = client.get("/").await;
    assert_eq!((reply.status(), reply.body()), (429, r#"["minute",60]"#));
    assert_eq!(reply.header("content-type"), Some("application/json"));
    assert_eq!(reply.header("retry-after"), Some("60"));
}

#[tokio::test]
async fn a_cost_that_never_fits_gets_no_retry_after() {
    let layer = frozen(limit("r", "5/min")).context(|_, context| context.with_cost(6));
    let mut client = client_of(hello().layer(layer)).await;
    let reply = client.get("/").await;
    assert_eq!((reply.status(), reply.header("retry-after")), (429, None));
    let reply = client.send("POST", "/", &[("content-type", "application/grpc-web")]).await;
    assert_eq!((reply.status(), reply.body()), (200, ""));
    assert_eq!(
        ["grpc-status", "grpc-retry-pushback-ms", "content-type"].map(|name| reply.header(name)),
        ["8", "-1", "application/grpc-web"].map(Some)
    );
}

#[tokio::test]
async fn a_remote_store_gives_the_same_answers() {
    let policy = Policy::with_store(limit("r", "1/min"), Remote::up()).unwrap();
    let mut client = client_of(hello().layer(RateLimitLayer::new(policy))).await;
    for status in [200, 429] {
        let reply = client.get("/").await;
        assert_eq!((reply.status(), reply.header("ratelimit")), (status, Some(r#""r";r=0;t=60"#)));
    }
}

#[tokio::test]
async fn a_store_with_no_answer_gives_503_and_keeps_its_secrets() {
    let policy = Policy::with_store(limit("r", "1/min"), Remote(None)).unwrap();
    let reply = client_of(hello().layer(RateLimitLayer::new(policy))).await.get("/").await;
    assert_eq!((reply.status(), reply.body()), (503, "The rate limiter is unavailable.\n"));
}
