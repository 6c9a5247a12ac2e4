//! Whose request it is, and which route it is for.

use axum::Router;
use axum::routing::{get, post};
use http::{HeaderMap, HeaderName, HeaderValue};
use keypace::http::TrustedProxies;
use keypace::policy::{KeyBy, Limit, Networks, RuleTable};

use crate::client::Client;
use crate::server::*;

const FOR: &str = "x-forwarded-for";

fn proxies(header: &str) -> TrustedProxies {
    let networks = Networks::parse(["127.0.0.1", "172.16.0.0/12"]).unwrap();
    TrustedProxies::new(networks, header.parse().unwrap())
}

fn client(header: &'static str, peer: &str, lines: &[&[u8]]) -> String {
    let line =
        |line: &&[u8]| (HeaderName::from_static(header), HeaderValue::from_bytes(line).unwrap());
    let headers: HeaderMap = lines.iter().map(line).collect();
    proxies(header).client(peer.parse().unwrap(), &headers).to_string()
}

#[test]
fn a_list_is_read_from_the_right() {
    for (lines, expected) in [
        (&[&b"198.51.100.1, 203.0.113.7"[..]][..], "203.0.113.7"),
        (&[b"1.2.3.4, 172.17.0.1"], "1.2.3.4"),
        (&[b"9.9.9.9", b"1.2.3.4", b"172.17.0.1"], "1.2.3.4"),
        (&[b"\xff\"junk,1.2.3.4"], "1.2.3.4"),
        (&[b"1.2.3.4:4711,\t::ffff:172.17.0.1"], "1.2.3.4"),
        (&[b"[2001:db8::1]:443"], "2001:db8::1"),
        (&[b"2001:db8::1"], "2001:db8::1"),
        (&[b"::ffff:102:304"], "1.2.3.4"),
        (&[b"172.17.0.2, 172.17.0.1"], "172.17.0.2"),
        (&[b"1.2.3.4, garbage"], "127.0.0.1"),
        (&[b"1.2.3.4, 010.0.0.1"], "127.0.0.1"),
        (&[b"1.2.3.4,"], "127.0.0.1"),
        (&[b"1.2.3.4, unknown, 172.17.0.1"], "172.17.0.1"),
        (&[], "127.0.0.1"),
    ] {
        assert_eq!(client(FOR, "::ffff:127.0.0.1", lines), expected, "{lines:?}");
        assert_eq!(client(FOR, "8.8.8.8", lines), "8.8.8.8");
    }
}

#[test]
fn forwarded_is_read_by_its_own_grammar() {
    for (line, expected) in [
        ("for=9.9.9.9, For=1.2.3.4;proto=https, by=x;for=172.17.0.1", "1.2.3.4"),
        (r#"for="[2001:db8::1]:_port""#, "2001:db8::1"),
        (r#"for="9.9.9.9, for=1.2.3.4"#, "1.2.3.4"),
        (r#"for=1.2.3.4;host="a,for=9.9.9.9;b=""#, "1.2.3.4"),
        (r#"for=1.2.3.4;host="a\",for=9.9.9.9;b=\\""#, "1.2.3.4"),
        ("for=1.2.3.4;for=9.9.9.9", "127.0.0.1"),
        ("for=9.9.9.9, proto=https", "127.0.0.1"),
        ("for=9.9.9.9, for=_hidden", "127.0.0.1"),
        ("9.9.9.9", "127.0.0.1"),
    ] {
        assert_eq!(client("forwarded", "127.0.0.1", &[line.as_bytes()]), expected, "{line}");
    }
}

/// How many of 20 requests pass, each with another forged address before `appended`.
async fn forge(client: &mut Client, appended: &str) -> usize {
    let mut passed = 0;
    for number in 0..20 {
        let forged = format!("198.51.100.{number}");
        let (list, element) = (format!("{forged}{appended}"), format!("for={forged}"));
        let headers = [(FOR, &*list), ("x-real-ip", &forged), ("forwarded", &element)];
        passed += usize::from(client.send("GET", "/", &headers).await.status() == 200);
    }
    passed
}

#[tokio::test]
async fn forged_headers_gain_nothing() {
    let layer = || frozen(limit("r", "3/min"));
    assert_eq!(forge(&mut client_of(hello().layer(layer())).await, "").await, 3);

    let others =
        TrustedProxies::new(Networks::parse(["10.0.0.0/8"]).unwrap(), FOR.parse().unwrap());
    assert_eq!(
        forge(&mut client_of(hello().layer(layer().trusted_proxies(others))).await, "").await,
        3
    );

    let mut proxied = client_of(hello().layer(layer().trusted_proxies(proxies(FOR)))).await;
    for (appended, expected) in [
        (", 203.0.113.7", 3),
        (", 203.0.113.7, 172.17.0.1", 0),
        (", ::ffff:203.0.113.7", 0),
        (", 203.0.113.8", 3),
        (", 2001:db8::1", 3),
        (", 2001:db8::2", 0),
        (", garbage", 3),
    ] {
        assert_eq!(forge(&mut proxied, appended).await, expected, "{appended}");
    }
}

#[tokio::test]
async fn requests_with_no_usable_key_share_one() {
    let layer = frozen(Limit::new("r", "2/min".parse().unwrap(), KeyBy::Key));
    let mut client = client_of(hello().layer(layer.key_header("key".parse().unwrap()))).await;
    for (headers, status) in
        [(&[][..], 200), (&[("key", "")], 200), (&[("key", "é")], 429), (&[("key", "a")], 200)]
    {
        assert_eq!(client.send("GET", "/", headers).await.status(), status, "{headers:?}");
    }
}

#[tokio::test]
async fn a_server_without_peer_addresses_says_how_to_fix_it() {
    for (by, status) in [(KeyBy::Address, 500), (KeyBy::KeyOrAddress, 500), (KeyBy::Global, 200)] {
        let (listener, address) = listen().await;
        let app = hello().layer(frozen(Limit::new("r", "9/s".parse().unwrap(), by)));
        tokio::spawn(axum::serve(listener, app).into_future());
        let reply = Client::connect(address).await.get("/").await;
        assert_eq!(reply.status(), status);
        assert_eq!(reply.body().contains("into_make_service_with_connect_info"), status == 500);
    }
}

const ROUTES: &str = r#"
    rules.tight = { limit = "sliding-log 3/min", by = "address" }
    routes = [
        { path = "/api/login", methods = ["POST"], rules = ["tight"] },
        { path = "/api/files/{*path}", methods = ["GET"], rules = ["tight"] },
        { path = "/api/health", exempt = true },
    ]
"#;

#[tokio::test]
async fn spellings_that_reach_one_handler_gain_nothing() {
    let layer = frozen(RuleTable::from_toml(ROUTES).unwrap());
    let api = Router::new()
        .route("/login", post("in"))
        .route("/login/", post("in"))
        .route("/files/{*path}", get("file"))
        .layer(layer);
    let mut client = client_of(Router::new().nest("/api", api)).await;
    for _ in 0..3 {
        assert_eq!(client.send("POST", "/api/login", &[]).await.status(), 200);
    }
    // The layer is inside the nested router, so only requests that have a handler come to it.
    for (method, path) in [
        ("POST", "/api/login"),
        ("POST", "/api/login/"),
        ("POST", "/api/login?again"),
        ("POST", "http://localhost/api/login"),
        ("GET", "/api/files/a"),
        ("HEAD", "/api/files/a"),
        ("GET", "/api/files/../health"),
        ("GET", "/api/files/%2e%2e%2fhealth"),
        ("GET", "/api/files//a"),
    ] {
        assert_eq!(client.send(method, path, &[]).await.status(), 429, "{method} {path}");
    }
}
