use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, Mutex};

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use super::*;
use crate::testing::PATIENCE;
use crate::tls::crypto_provider;
use crate::yaml;

/// A server on loopback that keeps the requests that it gets.
struct Server {
    address: std::net::SocketAddr,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// `answer` gives a status with any headers after it, and a body.
    fn start(
        tls: Option<ServerConfig>,
        answer: impl Fn(&str) -> (String, String) + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { address: listener.local_addr().unwrap(), requests: Arc::default() };
        let (requests, tls) = (server.requests.clone(), tls.map(Arc::new));
        std::thread::spawn(move || {
            let answer = |request: String| {
                requests.lock().unwrap().push(request.clone());
                answer(&request)
            };
            for stream in listener.incoming().flatten() {
                _ = match tls.clone().map(ServerConnection::new) {
                    Some(tls) => exchange(StreamOwned::new(tls.unwrap(), stream), answer),
                    None => exchange(stream, answer),
                };
            }
        });
        server
    }

    fn plain() -> Self {
        Self::start(None, |_| status("200 OK"))
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

fn exchange(
    stream: impl Read + Write,
    answer: impl Fn(String) -> (String, String),
) -> std::io::Result<()> {
    let (mut stream, mut request) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut request)? > 2 {}
    let length =
        request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    stream.by_ref().take(length.unwrap_or(0)).read_to_string(&mut request)?;
    let (head, body) = answer(request);
    let length = body.len();
    let reply =
        format!("HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}");
    stream.get_mut().write_all(reply.as_bytes())?;
    stream.get_mut().flush()
}

fn status(head: &str) -> (String, String) {
    (head.to_owned(), String::new())
}

fn client_in(folder: &Path, text: &str) -> anyhow::Result<WebClient> {
    yaml::parse(text, &folder.join("web.yml"))?.section(WebClientConfig::read)?.client(PATIENCE)
}

fn client(text: &str) -> WebClient {
    client_in(Path::new(""), text).unwrap()
}

fn get(client: &WebClient, path: &str) -> Result<u16, String> {
    let response = client.send(client.get(path)).map_err(|error| format!("{error:#}"))?;
    Ok(response.status().as_u16())
}

#[test]
fn each_way_to_log_in_sends_its_header() {
    let server = Server::plain();
    for (userinfo, keys, header) in [
        ("", "basic_auth: {username: a, password: b@}", "Basic YTpiQA=="),
        ("a:b%40@", "", "Basic YTpiQA=="),
        ("", "authorization: {credentials: t}", "Bearer t"),
        ("", "authorization: {type: Token, credentials: t}", "Token t"),
        ("", "bearer_token: t", "Bearer t"),
    ] {
        let client =
            client(&format!("url: http://{userinfo}{}/prefix/?k=v\n{keys}", server.address));
        assert_eq!(get(&client, "/api"), Ok(200));
        let request = server.requests().pop().unwrap();
        assert!(request.starts_with("GET /prefix/api?k=v "), "{request}");
        assert!(request.contains(&format!("authorization: {header}\r\n")), "{request}");
    }
}

#[test]
fn secrets_in_files_beside_the_configuration_are_read_at_each_request() {
    let (server, folder) = (Server::plain(), tempfile::tempdir().unwrap());
    let text = format!(
        "url: http://{}\nauthorization: {{credentials_file: token}}\n\
         http_headers: {{X-Key: {{values: [2.10], secrets: [s], files: [token]}}}}",
        server.address
    );
    assert!(client_in(folder.path(), &text).unwrap_err().to_string().contains("token"));
    std::fs::write(folder.path().join("token"), "old").unwrap();
    let client = client_in(folder.path(), &text).unwrap();
    std::fs::write(folder.path().join("token"), "\u{feff}new\r\n").unwrap();

    assert_eq!(get(&client, ""), Ok(200));
    let request = &server.requests()[0];
    assert!(request.contains("authorization: Bearer new\r\n"), "{request}");
    assert!(request.contains("x-key: 2.10\r\nx-key: s\r\nx-key: new\r\n"), "{request}");
}

#[test]
fn credentials_follow_a_redirect_within_the_origin_only() {
    let other = Server::plain();
    let away = format!("307 Moved\r\nlocation: http://{}/", other.address);
    let ours = Server::start(None, move |request| {
        status(if request.contains(" /first ") { "302 Moved\r\nlocation: /second" } else { &away })
    });
    let text = format!(
        "url: http://{}\nbearer_token: hunter2\nhttp_headers: {{X-Key: {{secrets: [hunter2]}}}}",
        ours.address
    );
    let following = client(&text);
    let response = following.send(following.get("first").header("X-Auth-Token", "hunter2"));
    assert_eq!(response.unwrap().status(), 200);
    let counts: Vec<_> =
        ours.requests().iter().map(|text| text.matches("hunter2").count()).collect();
    assert_eq!(counts, [3, 3]);

    let error = following.send(following.post("login").body("hunter2")).unwrap_err();
    assert!(format!("{error:#}").contains("configure the new address"));
    assert_eq!(get(&client(&format!("{text}\nfollow_redirects: false")), "first"), Ok(302));
    let [request] = &other.requests()[..] else { panic!("expected one request") };
    assert!(!request.contains("hunter2"), "{request}");
}

#[test]
fn errors_name_the_server_and_no_credential() {
    let server = Server::start(None, |_| status("302 Moved\r\nlocation: ?token=hunter2"));
    let endless = client(&format!("url: http://a:hunter2@{}/x?token=hunter2", server.address));
    let expected = format!("http://{}/x redirects more than 10 times", server.address);
    assert_eq!(get(&endless, ""), Err(expected));

    let garbled = Server::start(None, |_| status("nonsense"));
    let client = client(&format!("url: http://a:hunter2@{}/x?token=hunter2", garbled.address));
    let error = get(&client, "y").unwrap_err();
    assert!(error.starts_with(&format!("cannot reach http://{}/x/y: ", garbled.address)));
    assert!(!format!("{error} {client:?}").contains("hunter2"));
}

#[test]
fn an_oauth2_token_is_kept_until_it_is_refused() {
    let issuer = Server::start(None, |request| match request.contains("client_secret=s") {
        true => ("200 OK".to_owned(), r#"{"access_token":"t","expires_in":"3600"}"#.to_owned()),
        false => status("401 No"),
    });
    let server = Server::start(None, |request| {
        status(if request.starts_with("GET /ok ") && request.contains("Bearer t\r") {
            "200 OK"
        } else {
            "401 No"
        })
    });
    let client = client(&format!(
        "url: http://{}\noauth2: {{client_id: c, client_secret: s, token_url: 'http://{}/token', \
         scopes: [a, b], endpoint_params: {{audience: x}}}}",
        server.address, issuer.address
    ));
    assert_eq!([get(&client, "ok"), get(&client, "ok")], [Ok(200), Ok(200)]);
    let [as_login, _] = &issuer.requests()[..] else { panic!("expected two requests") };
    assert!(as_login.contains("Basic Yzpz"), "{as_login}");
    assert!(as_login.ends_with("audience=x&grant_type=client_credentials&scope=a+b"), "{as_login}");

    assert_eq!([get(&client, "revoked"), get(&client, "ok")], [Ok(401), Ok(200)]);
    assert_eq!(issuer.requests().len(), 4);
}

#[test]
fn a_proxy_is_used_unless_the_host_is_excepted() {
    let (proxy, server) = (Server::plain(), Server::plain());
    let text = format!("url: http://{}\nproxy_url: http://{}", server.address, proxy.address);
    assert_eq!(get(&client(&text), ""), Ok(200));
    assert_eq!(get(&client(&format!("{text}\nno_proxy: 127.0.0.1")), ""), Ok(200));
    assert_eq!((proxy.requests().len(), server.requests().len()), (1, 1));
}

#[test]
fn certificates_are_checked_both_ways() {
    let folder = tempfile::tempdir().unwrap();
    let self_signed = |name: &str, is_ca| {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.is_ca = is_ca;
        let certificate = params.self_signed(&key).unwrap();
        std::fs::write(folder.path().join(name), certificate.pem() + &key.serialize_pem()).unwrap();
        (certificate.der().clone(), PrivateKeyDer::try_from(key.serialize_der()).unwrap())
    };
    // As `openssl req -x509` makes it.
    let (certificate, key) = self_signed("bmc.test", IsCa::Ca(BasicConstraints::Unconstrained));
    let mut clients = RootCertStore::empty();
    clients.add(self_signed("us", IsCa::NoCa).0).unwrap();
    let clients = WebPkiClientVerifier::builder_with_provider(clients.into(), crypto_provider());
    let tls = ServerConfig::builder_with_provider(crypto_provider())
        .with_protocol_versions(&[&rustls::version::TLS12])
        .unwrap()
        .with_client_cert_verifier(clients.build().unwrap())
        .with_single_cert(vec![certificate], key);
    let server = Server::start(Some(tls.unwrap()), |_| status("200 OK"));

    let us = "cert_file: us, key_file: us";
    for (keys, accepted) in [
        (format!("{us}, ca_file: bmc.test, server_name: bmc.test"), true),
        (format!("{us}, insecure_skip_verify: true"), true),
        (format!("{us}, insecure_skip_verify: true, min_version: TLS13"), false),
        (format!("{us}, ca_file: bmc.test"), false),
        (format!("{us}, ca_file: us, server_name: bmc.test"), false),
        (format!("{us}, server_name: bmc.test"), false),
        ("ca_file: bmc.test, server_name: bmc.test".to_owned(), false),
    ] {
        let text = format!("url: https://{}\ntls_config: {{{keys}}}", server.address);
        let outcome = get(&client_in(folder.path(), &text).unwrap(), "");
        assert_eq!(outcome.is_ok(), accepted, "{keys}: {outcome:?}");
    }
}
