//! A real server on loopback, reached with the web client.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Instant;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SanType};
use tempfile::TempDir;
use tokio::runtime::Builder;
use tokio::sync::oneshot;

use super::rate_limit::RateLimit;
use super::*;
use crate::testing::{PATIENCE, wait_until};
use crate::web_client::{WebClient, WebClientConfig};
use crate::yaml;

const TLS: &str = "tls_server_config:\n  cert_file: server.crt\n  key_file: server.key\n";
const MUTUAL: &str = "  client_auth_type: RequireAndVerifyClientCert\n  client_ca_file: ca.crt\n";

/// A folder with `ca`, its `server` and `client`, and a `stranger` that is its own authority.
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        let site = Self(TempDir::new().unwrap());
        site.issue();
        site
    }

    fn issue(&self) {
        let authority = |name: &str| {
            let mut params = CertificateParams::new(["prometheus".to_owned()]).unwrap();
            params.distinguished_name.push(DnType::CommonName, name);
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap());
            let issuer = issuer.unwrap();
            self.write(&format!("{name}.crt"), &issuer.pem());
            self.write(&format!("{name}.key"), &issuer.key().serialize_pem());
            issuer
        };
        let (ca, _) = (authority("ca"), authority("stranger"));
        for name in ["server", "client"] {
            let names = ["127.0.0.1", "::1", "prometheus"].map(String::from);
            let mut params = CertificateParams::new(names).unwrap();
            params.subject_alt_names.extend([
                SanType::Rfc822Name("ops@example.org".try_into().unwrap()),
                SanType::URI("spiffe://example.org/a".try_into().unwrap()),
            ]);
            let key = KeyPair::generate().unwrap();
            self.write(&format!("{name}.crt"), &params.signed_by(&key, &ca).unwrap().pem());
            self.write(&format!("{name}.key"), &key.serialize_pem());
        }
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn flags(&self, config: &str) -> WebFlags {
        self.write("web.yml", config);
        WebFlags { config_file: Some(self.0.path().join("web.yml").into()), ..WebFlags::default() }
    }

    fn serve(&self, config: &str) -> Running<'_> {
        let server = WebServer::bind(&self.flags(config), "127.0.0.1:0").unwrap();
        let (address, (stop, stopped)) = (server.listeners[0].local_addr(), oneshot::channel());
        std::thread::spawn(|| {
            Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                let limits = Limits { connections: 8, requests: 2, reply_bytes: 1 << 20 };
                let answer = |request: Request<Incoming>| async move {
                    if request.uri().path() == "/proof" {
                        let proof = request.extensions().get::<Peer>().unwrap().proof;
                        return text(StatusCode::OK, format!("{proof:?}"));
                    }
                    let size = if request.uri().path() == "/large" { 32 << 20 } else { 2 };
                    text(StatusCode::OK, vec![0; size])
                };
                server.spawn(limits, answer).unwrap();
                let _ = stopped.await;
            });
        });
        Running { site: self, address: address.unwrap(), _stop: stop }
    }
}

struct Running<'a> {
    site: &'a Site,
    address: SocketAddr,
    _stop: oneshot::Sender<()>,
}

impl Running<'_> {
    fn client(&self, scheme: &str, keys: &str) -> WebClient {
        let text = format!("url: {scheme}://{}\n{keys}", self.address);
        let file = yaml::parse(&text, &self.site.0.path().join("client.yml")).unwrap();
        file.section(WebClientConfig::read).unwrap().client(PATIENCE).unwrap()
    }

    fn tls_client(&self, keys: &str) -> WebClient {
        self.client("https", &format!("tls_config: {{ca_file: ca.crt, {keys}}}"))
    }

    fn admits(&self, name: &str) -> bool {
        let identity = format!("cert_file: {name}.crt, key_file: {name}.key");
        status(&self.tls_client(if name.is_empty() { "" } else { &identity })) == Some(200)
    }

    fn login(&self, name: &str, password: &str) -> Option<u16> {
        let request = self.client("http", "").get("/").basic_auth(name, Some(password));
        request.send().ok().map(|response| response.status().as_u16())
    }

    fn send(&self, bytes: &[u8]) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let _ = stream.write_all(bytes);
        stream
    }
}

fn status(client: &WebClient) -> Option<u16> {
    client.get("/").send().ok().map(|response| response.status().as_u16())
}

fn user(name: &str, password: &str) -> String {
    let hash = bcrypt::hash_with_salt(password, 4, [7; 16]).unwrap();
    format!("basic_auth_users:\n  {name}: {}\n", hash.format_for_version(bcrypt::Version::TwoY))
}

#[test]
fn each_client_auth_type_admits_whom_it_does_in_go() {
    let site = Site::new();
    for (policy, expected) in [
        ("RequestClientCert", [true, true, true]),
        ("RequireAnyClientCert", [false, true, true]),
        ("VerifyClientCertIfGiven", [true, false, true]),
        ("RequireAndVerifyClientCert", [false, false, true]),
    ] {
        let server =
            site.serve(&format!("{TLS}  client_ca_file: ca.crt\n  client_auth_type: {policy}"));
        let admitted = ["", "stranger", "client"].map(|name| server.admits(name));
        assert_eq!(admitted, expected, "{policy}");
    }
    let server = site.serve(&format!("{TLS}{}", MUTUAL.replace("ca.crt", "stranger.crt")));
    assert!(server.admits("stranger") && !server.admits("client"));
}

#[test]
fn only_a_checked_certificate_password_or_token_is_a_login() {
    let site = Site::new();
    let proof =
        |request: reqwest::blocking::RequestBuilder| request.send().unwrap().text().unwrap();
    for (policy, identity, expected) in [
        ("RequireAnyClientCert", "cert_file: stranger.crt, key_file: stranger.key", "None"),
        ("VerifyClientCertIfGiven", "", "None"),
        ("VerifyClientCertIfGiven", "cert_file: client.crt, key_file: client.key", "Login"),
    ] {
        let server =
            site.serve(&format!("{TLS}  client_ca_file: ca.crt\n  client_auth_type: {policy}"));
        assert_eq!(proof(server.tls_client(identity).get("/proof")), expected, "{policy}");
    }
    let tokens = "bearer_tokens: {a: 'sha256:9F9F5111F7B27A781F1F1DDDE5EBC2DD2B796BFC7365C9C28B548E564176929F'}";
    let server = site.serve(&format!("{}{tokens}", user("a", "b")));
    let request = || server.client("http", "").get("/proof");
    assert_eq!(proof(request().basic_auth("a", Some("b"))), "Login");
    assert_eq!(proof(request().bearer_auth("0123456789abcdef")), "Login");
    assert!(proof(request().bearer_auth("0123456789abcdeg")).contains("needed"));
}

#[test]
fn allowed_sans_match_exactly_and_of_every_kind() {
    let site = Site::new();
    let admits = |name: &str| {
        let server = site.serve(&format!("{TLS}{MUTUAL}  client_allowed_sans: [x, '{name}']"));
        assert!(!server.admits("stranger"));
        server.admits("client")
    };
    for name in ["prometheus", "127.0.0.1", "::1", "ops@example.org", "spiffe://example.org/a"] {
        assert!(admits(name), "{name}");
    }
    for name in ["prom", "127.0.0.2", "example.org", "spiffe://example.org"] {
        assert!(!admits(name), "{name}");
    }
}

#[test]
fn versions_bind_and_pem_may_be_inline() {
    let site = Site::new();
    let inline = |name| format!("{:?}", fs::read_to_string(site.0.path().join(name)).unwrap());
    let (cert, key) = (inline("server.crt"), inline("server.key"));
    for (limit, other) in [("min_version: TLS13", "max_version: TLS12")]
        .into_iter()
        .flat_map(|(one, other)| [(one, other), (other, one)])
    {
        let server =
            site.serve(&format!("tls_server_config: {{cert: {cert}, key: {key}, {limit}}}"));
        assert_eq!(status(&server.tls_client(limit)), Some(200));
        assert_eq!(status(&server.tls_client(other)), None);
        assert_eq!(status(&server.client("http", "")), None);
    }
}

#[test]
fn only_listed_suites_and_curves_are_offered() {
    let site = Site::new();
    let config = format!(
        "{TLS}  curve_preferences: [CurveP521, CurveP256]\n  cipher_suites:\n  \
         - TLS_RSA_WITH_AES_128_CBC_SHA\n  - TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"
    );
    let tls = site.flags(&config).load().unwrap().0.tls.unwrap();
    let provider = tls.crypto_provider();
    let older = provider.cipher_suites.iter().filter(|suite| suite.tls13().is_none());
    assert!(
        older
            .map(|suite| suite.suite())
            .eq([rustls::CipherSuite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256])
    );
    assert!(provider.kx_groups.iter().map(|it| it.name()).eq([rustls::NamedGroup::secp256r1]));
    assert_eq!(status(&site.serve(&config).tls_client("max_version: TLS12")), Some(200));
}

#[test]
fn passwords_guard_every_route_and_headers_are_on_every_reply() {
    let site = Site::new();
    let headers = "http_server_config:\n  headers: {X-Frame-Options: deny, X-XSS-Protection: }\n";
    let config = format!("\u{feff}{}{headers}", user("alice", "a:b")).replace('\n', "\r\n");
    let server = site.serve(&config);
    for _ in 0..2 {
        assert_eq!(server.login("alice", "a:b"), Some(200));
        assert_eq!(server.login("alice", "a"), Some(401));
        assert_eq!(server.login("bob", "a:b"), Some(401));
    }
    let refusal = server.client("http", "").get("/health").send().unwrap();
    assert_eq!(refusal.status(), 401);
    assert!(refusal.headers()["www-authenticate"].as_bytes().starts_with(b"Basic "));
    assert_eq!(refusal.headers()["x-frame-options"], "deny");
    assert!(!refusal.headers().contains_key("x-xss-protection"));
}

#[test]
fn new_users_apply_without_a_restart() {
    let site = Site::new();
    let server = site.serve(&user("alice", "old"));
    assert_eq!(server.login("alice", "old"), Some(200));
    site.write("web.yml", &user("alice", "new"));
    wait_until("the new password works", || server.login("alice", "new") == Some(200));
    assert_eq!(server.login("alice", "old"), Some(401));
}

#[test]
fn new_certificates_apply_and_end_the_connections_of_old_ones() {
    let site = Site::new();
    let server = site.serve(&format!("{TLS}{MUTUAL}"));
    let connected = server.tls_client("cert_file: client.crt, key_file: client.key");
    assert_eq!(status(&connected), Some(200));
    site.issue();
    wait_until("the new certificates work", || server.admits("client"));
    assert_eq!(status(&connected), None);
}

#[test]
fn a_reload_never_opens_the_server() {
    let site = Site::new();
    let load = |config: &str| site.flags(config).load().unwrap().0;
    let (mutual, users) = (format!("{TLS}{MUTUAL}"), user("a", "b"));
    for (running, new) in [(TLS, ""), (&users, ""), (&mutual, TLS), ("", TLS)] {
        assert!(load(new).may_replace(&load(running)).is_err(), "{running} to {new}");
    }
    assert!(load(&format!("{mutual}{users}")).may_replace(&load(TLS)).is_ok());
}

#[test]
fn what_cannot_be_honoured_is_refused_by_line_and_key() {
    let site = Site::new();
    for (more, expected) in [
        ("  client_ca_file: ca.crt", "line 4: tls_server_config.client_ca_file: needs"),
        ("  client_allowed_sans: [a]", "line 4: tls_server_config.client_allowed_sans: needs"),
        ("  client_auth_type: VerifyClientCertIfGiven", "client_auth_type: needs `client_ca_file`"),
        ("  client_auth_type: yes", "expected one of NoClientCert"),
        ("  client_auth: x", "line 4: tls_server_config.client_auth: unknown key"),
        ("  client_ca_file: absent.crt", "client_ca_file: cannot read"),
        ("  key: hunter2", "give `key` or `key_file`"),
        ("  max_version: TLS11", "neither TLS12 nor TLS13"),
        ("  cipher_suites: [TLS_RSA_WITH_AES_128_CBC_SHA]", "cipher_suites: none is available"),
        ("  curve_preferences: [CurveP521]", "curve_preferences: none is available"),
        ("basic_auth_users: {a: hunter2}", "line 4: basic_auth_users.a: expected a bcrypt hash"),
        ("basic_auth_users: {a: }", "basic_auth_users.a: expected a single value"),
        ("basic_auth_user: {}", "`basic_auth_users`"),
        ("http_server_config: {headers: {Server: a}}", "only these headers"),
        ("http_server_config: {headers: {X-Frame-Options: a}}", "deny or sameorigin"),
        ("rate_limit: {interval: 1s}", "set `burst`"),
    ] {
        let error = site.flags(&format!("{TLS}{more}")).check().unwrap_err().to_string();
        assert!(error.contains("web.yml") && error.contains(expected), "{error}");
        assert!(!error.contains("hunter2"));
    }
    let mismatched = site.flags(&TLS.replace("server.key", "client.key")).check().unwrap_err();
    assert!(mismatched.to_string().contains("line 3: tls_server_config.key_file: cannot be used"));
    assert_eq!(site.flags("tls_server_config: {}").check().unwrap(), "plain HTTP, open to all");
}

#[test]
fn the_rate_limit_allows_a_burst_and_then_one_an_interval() {
    let file = yaml::parse("{interval: 10s, burst: 2}", Path::new("web.yml")).unwrap();
    let (limit, start) = (file.section(RateLimit::read).unwrap().unwrap(), Instant::now());
    let verdicts =
        [0, 0, 0, 9, 10, 10, 99, 99, 99].map(|at| limit.admits(start + Duration::from_secs(at)));
    assert_eq!(verdicts, [true, true, false, false, true, false, true, true, false]);

    let site = Site::new();
    let server = site.serve("rate_limit: {interval: 1h, burst: 1}");
    let client = server.client("http", "");
    assert_eq!([status(&client), status(&client)], [Some(200), Some(429)]);
}

#[test]
fn stalled_clients_make_way() {
    let site = Site::new();
    let server = site.serve("");
    let unread = [0; 4].map(|_| {
        let mut stream = server.send(b"GET /large HTTP/1.1\r\n\r\n");
        stream.read_exact(&mut [0]).unwrap();
        stream
    });
    let whole = server.client("http", "").get("/large").send().unwrap().bytes().unwrap();
    assert_eq!(whole.len(), 32 << 20);
    assert!(std::io::copy(&mut &unread[0], &mut std::io::sink()).unwrap_or(0) < 32 << 20);

    let tls = site.serve(TLS);
    let half_said = [0; 50].map(|_| [server.send(b"GET / HT"), tls.send(&[22, 3, 1, 1])]);
    assert_eq!(status(&server.client("http", "")), Some(200));
    assert!(tls.admits(""));
    for mut stream in &half_said[0] {
        assert_eq!(stream.read(&mut [0]).unwrap_or(0), 0);
    }
}

#[test]
fn a_huge_request_is_refused() {
    let site = Site::new();
    let server = site.serve("");
    let mut reply = [0; 12];
    let request = format!("GET / HTTP/1.1\r\nA: {}", "a".repeat(2 * MAX_HEAD_BYTES));
    server.send(request.as_bytes()).read_exact(&mut reply).unwrap();
    assert_eq!(&reply, b"HTTP/1.1 431");
}
