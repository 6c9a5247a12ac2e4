//! A tonic server behind a rate limit. A refused call ends with `RESOURCE_EXHAUSTED`.
//!
//! ```text
//! cargo run --example grpc --features tonic -- 127.0.0.1:50051 "100/min"
//! ```

use std::error::Error;

use keypace::http::RateLimitLayer;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let address = args.next().as_deref().unwrap_or("127.0.0.1:50051").parse()?;
    let rule = args.next().as_deref().unwrap_or("100/min").parse()?;

    let incoming = TcpIncoming::bind(address)?.with_nodelay(Some(true));
    println!("listening on {}", incoming.local_addr()?);
    let (_reporter, health) = tonic_health::server::health_reporter();
    Server::builder()
        .layer(RateLimitLayer::by_address(rule).without_body())
        .add_service(health)
        .serve_with_incoming(incoming)
        .await?;
    Ok(())
}
