//! What happens to a request that is let through.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::routing::get;
use axum::{Extension, Router};
use futures_util::future::join_all;
use futures_util::stream;
use http::{Request, Response};
use keypace::TokioClock;
use keypace::http::{Admission, RateLimitLayer};
use keypace::policy::{KeyBy, Limit, Policy};
use keypace::store::{KeyStore, MemoryStore};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tower::{Layer, ServiceExt, service_fn};

use crate::client::Client;
use crate::server::*;

#[tokio::test(start_paused = true)]
async fn a_queue_holds_each_request_until_its_turn() {
    let queue = Limit::new("r", "leaky-queue 2/s burst 3".parse().unwrap(), KeyBy::Global);
    let policy = Policy::with_store(queue, MemoryStore::with_clock(TokioClock::new())).unwrap();
    let start = Instant::now();
    // The time is read in `call`, so a service that is called early cannot pass.
    let service = RateLimitLayer::new(policy).layer(service_fn(move |_: Request<()>| {
        std::future::ready(Ok::<_, Infallible>(Response::new(format!("{:?}", start.elapsed()))))
    }));
    let responses = join_all([(); 4].map(|()| service.clone().oneshot(Request::new(())))).await;
    let bodies: Vec<_> =
        responses.into_iter().map(|response| response.unwrap().into_body()).collect();
    assert_eq!(bodies, ["0ns", "500ms", "1s", "Too many requests. Retry in 1 s.\n"]);
}

/// Each request to `/` reserves 100 and streams what it has left; the test gets its admission.
async fn streaming<S: KeyStore>(
    layer: RateLimitLayer<S>,
) -> (Client, mpsc::UnboundedReceiver<Admission>) {
    let (sender, admissions) = mpsc::unbounded_channel();
    let handler = move |Extension(admission): Extension<Admission>| async move {
        let left = admission.verdict().decision().remaining().to_string();
        sender.send(admission).unwrap();
        Body::from_stream(stream::iter([left, " left".into()].map(Ok::<_, Infallible>)))
    };
    let layer = layer
        .with_admission()
        .context(|request, context| context.with_cost(if request.uri == "/" { 100 } else { 0 }));
    let app = Router::new().route("/", get(handler.clone())).route("/free", get(handler));
    (client_of(app.layer(layer)).await, admissions)
}

#[tokio::test]
async fn the_true_cost_is_settled_once_after_the_body_has_ended() {
    let (mut client, mut admissions) = streaming(frozen(limit("tokens", "1000/day"))).await;
    assert_eq!(client.get("/").await.body(), "900 left");
    let admission = admissions.recv().await.unwrap();
    assert!(admission.clone().settle(250));
    assert!(!admission.settle(1) && !admission.refund());

    assert_eq!(client.get("/").await.body(), "650 left");
    assert!(admissions.recv().await.unwrap().refund());
    assert_eq!(client.get("/").await.body(), "650 left");
    drop(admissions.recv().await);
    assert_eq!(client.get("/free").await.body(), "650 left");
    assert!(admissions.recv().await.unwrap().settle(600));
    assert_eq!(client.get("/").await.status(), 429);
}

#[tokio::test]
async fn a_remote_store_is_settled_even_from_outside_the_runtime() {
    let policy = Policy::with_store(limit("tokens", "1000/day"), Remote::up()).unwrap();
    let (mut client, mut admissions) = streaming(RateLimitLayer::new(policy)).await;
    assert_eq!(client.get("/").await.body(), "900 left");
    let admission = admissions.recv().await.unwrap();
    assert!(std::thread::spawn(move || admission.settle(30)).join().unwrap());
    let settled = async { while client.get("/free").await.body() != "970 left" {} };
    tokio::time::timeout(Duration::from_secs(20), settled).await.unwrap();
}
