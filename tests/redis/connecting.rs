//! Settings, passwords and certificates.

use std::process::Command;
use std::time::Duration;

use keypace::redis::{RedisBuilder, RedisStore};
use keypace::store::{KeyStore, StoreError};
use tempfile::TempDir;

use crate::support::*;

async fn assert_limits(builder: RedisBuilder, name: &str) {
    assert_eq!(admitted(&builder.connect().await.unwrap(), &named(name, "2/day"), 3).await, 2);
}

async fn assert_refused(builder: RedisBuilder, cause: &str) {
    let shown = format!("{builder:?}");
    let error = builder.connect().await.unwrap_err();
    assert!(
        matches!(error, StoreError::Misconfigured(_)) && error.to_string().contains(cause),
        "{error}"
    );
    assert!(!format!("{error} {error:?} {shown}").contains("hunter"));
}

fn url(server: &Server, login: &str) -> String {
    format!("redis://{login}@127.0.0.1:{}", server.port)
}

#[tokio::test]
async fn bad_settings_name_their_cause() {
    let server = Server::start();
    let good = || patient(&server.url(), 1);
    for (builder, cause) in [
        (patient("hunter2@127.0.0.1", 1), "redis://"),
        (patient(&server.url(), 0), "fleet size"),
        (patient(&format!("{}/99", server.url()), 1), "database"),
        (good().timeout(Duration::ZERO), "timeout"),
        (good().timeout(Duration::MAX), "timeout"),
        (good().prefix("{a}"), "braces"),
        (good().prefix(&"x".repeat(65)), "64 bytes"),
        (good().root_certificates(b""), "rediss://"),
        (good().seed(&server.url()), "not in a cluster"),
        (good().sentinel("limits"), "no sentinel"),
    ] {
        assert_refused(builder, cause).await;
    }
    assert_limits(patient(&format!(" {}/3\r\n", server.url()), 1), "spaced").await;
    assert_limits(patient(&format!("{}/?protocol=resp3", server.url()), 1), "resp3").await;
}

#[tokio::test]
async fn passwords_and_users_work_and_wrong_ones_are_clear_errors() {
    let least = "~keypace:* +evalsha +script|load +time +hget +hset +hdel +expireat +unlink";
    let server = Server::with(&format!("requirepass hunter2\nuser limits on >hunter@3 {least}"));
    assert_limits(patient(&url(&server, ":hunter2"), 1), "password").await;
    assert_limits(patient(&url(&server, "limits:hunter%403"), 1), "user").await;
    assert_limits(patient(&server.url(), 1).credentials("limits", "hunter@3"), "apart").await;
    assert_refused(patient(&url(&server, ":hunter9"), 1), "password").await;
    assert_refused(patient(&server.url(), 1), "password").await;
}

#[tokio::test]
async fn a_wrong_password_is_an_error_also_when_redis_comes_up_late() {
    let (mut server, limit) = (Server::stopped("requirepass hunter2"), rule("9/day"));
    let store = RedisStore::connect(&url(&server, ":hunter9"), 1).await.unwrap();
    server.restart();
    let refused = async || {
        matches!(store.peek(&[claim(&limit, "key", 1)]).await, Err(StoreError::Misconfigured(_)))
    };
    eventually("the password is refused", refused).await;
}

#[tokio::test]
async fn a_password_changed_under_a_running_store_is_an_outage() {
    let (server, limit) = (Server::start(), rule("9/day"));
    let store = patient(&server.url(), 1).connect().await.unwrap();
    assert!(take(&store, &limit, 1).await.is_allowed());
    let mut change = redis::pipe();
    change
        .cmd("CONFIG")
        .arg(&["SET", "requirepass", "hunter2"])
        .cmd("CLIENT")
        .arg(&["KILL", "TYPE", "normal"]);
    change.exec(&mut server.connection()).unwrap();
    eventually("the cause is on record", async || {
        answer(&store, &limit, "key", 1).await.is_degraded()
            && store.stats().last_error.unwrap().to_string().contains("password")
    })
    .await;
}

/// Makes `name.crt` and `name.key`, signed by `authority` or else by itself.
fn certify(directory: &TempDir, name: &str, authority: Option<&str>) -> [Vec<u8>; 2] {
    let openssl = |words: String| {
        let output = Command::new("openssl").args(words.split(' ')).current_dir(directory).output();
        let output = output.expect("this test needs openssl on PATH");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    };
    let request = format!(
        "req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key"
    );
    if let Some(by) = authority {
        std::fs::write(directory.path().join("extensions"), "subjectAltName=IP:127.0.0.1").unwrap();
        openssl(format!("{request} -out request"));
        openssl(format!(
            "x509 -req -in request -CA {by}.crt -CAkey {by}.key -CAcreateserial -extfile extensions -out {name}.crt"
        ));
    } else {
        openssl(format!("{request} -x509 -out {name}.crt"));
    }
    ["crt", "key"]
        .map(|kind| std::fs::read(directory.path().join(format!("{name}.{kind}"))).unwrap())
}

#[tokio::test]
async fn tls_checks_the_server_and_shows_a_client_certificate() {
    let directory = TempDir::new().unwrap();
    let ([root, _], [stranger, _]) =
        (certify(&directory, "root", None), certify(&directory, "stranger", None));
    let [chain, key] = certify(&directory, "client", Some("root"));
    certify(&directory, "server", Some("root"));
    let path = directory.path().display();
    let server = Server::with(&format!(
        "port 0\ntls-port PORT\ntls-cert-file {path}/server.crt\ntls-key-file {path}/server.key\ntls-ca-cert-file {path}/root.crt"
    ));
    let client =
        patient(&format!("rediss://127.0.0.1:{}", server.port), 1).client_certificate(&chain, &key);
    assert_limits(client.clone().root_certificates(&root), "tls").await;
    assert_refused(client.root_certificates(&stranger), "certificate").await;
}
