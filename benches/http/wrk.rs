//! Requests a second over loopback: one thread of `wrk` against one thread of axum.

use std::net::SocketAddr;
use std::process::Command;

use axum::Router;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

use crate::layer::{app, ours, theirs};
use crate::rounds::median;

const ROUNDS: usize = 9;

fn start(runtime: &Runtime, app: Router) -> SocketAddr {
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    let service = app.with_state(()).into_make_service_with_connect_info::<SocketAddr>();
    runtime.spawn(axum::serve(listener, service).into_future());
    address
}

fn rate(address: SocketAddr) -> f64 {
    let output = Command::new("wrk")
        .args(["-t1", "-c32", "-d1s", &format!("http://{address}/")])
        .output()
        .expect("wrk must be installed");
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(!report.contains("Non-2xx"), "{report}");
    let rate = report.lines().find_map(|line| line.strip_prefix("Requests/sec:"));
    rate.unwrap_or_else(|| panic!("{report}")).trim().parse().unwrap()
}

pub(crate) fn run() {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let apps = [
        ("bare axum", app()),
        ("tower_governor", app().layer(theirs())),
        ("keypace", app().layer(ours())),
    ];
    let mut servers = apps.map(|(name, app)| (name, start(&runtime, app), Vec::new()));
    for _ in 0..ROUNDS {
        servers.iter_mut().for_each(|(_, address, rates)| rates.push(rate(*address)));
    }
    let bare = servers[0].2.clone();
    println!("\n| under wrk | requests/s | over bare |\n|---|---|---|");
    for (name, _, rates) in servers {
        let ratio = median(rates.iter().zip(&bare).map(|(rate, bare)| rate / bare).collect());
        println!("| {name} | {:.0} | {ratio:.2} |", median(rates));
    }
}
