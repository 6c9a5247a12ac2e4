//! Nothing that a client writes in a forwarding header changes the address that a proxy appended.
#![no_main]

use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use http::header::FORWARDED;
use http::{HeaderMap, HeaderName, HeaderValue};
use keypace::http::TrustedProxies;
use keypace::policy::Networks;

const PROXY: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 1));
const CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::new(203, 0, 113, 7));

static TRUSTED: LazyLock<Networks> =
    LazyLock::new(|| Networks::parse(["10.0.0.0/8", "fd00::/8"]).unwrap());

/// `text` as the lines of one header, if it is legal there.
fn lines(name: &HeaderName, text: &[u8]) -> Option<HeaderMap> {
    let line = |line| Some((name.clone(), HeaderValue::from_bytes(line).ok()?));
    text.split(|&byte| byte == b'\n').map(line).collect()
}

libfuzzer_sys::fuzz_target!(|written: &[u8]| {
    let appended = [
        (HeaderName::from_static("x-forwarded-for"), "203.0.113.7, fd00::2"),
        (FORWARDED, "for=203.0.113.7;proto=https, for=\"[fd00::2]:80\""),
    ];
    for (name, appended) in appended {
        let proxies = TrustedProxies::new(TRUSTED.clone(), name.clone());
        let Some(headers) = lines(&name, written) else { return };
        assert_eq!(proxies.client(CLIENT, &headers), CLIENT);
        let claimed = proxies.client(PROXY, &headers);
        assert_eq!(claimed, claimed.to_canonical());

        for joint in [",", ", ", "\n"] {
            let relayed = [written, joint.as_bytes(), appended.as_bytes()].concat();
            assert_eq!(proxies.client(PROXY, &lines(&name, &relayed).unwrap()), CLIENT);
        }
    }
});
