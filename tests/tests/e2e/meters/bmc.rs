//! A Redfish service on loopback.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use joulebook_common::tls::crypto_provider;
use joulebook_tests::process::stdout_of;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

pub const PASSWORD: &str = "s3cret";
/// Of `admin` and that password.
const BASIC: &str = "Basic YWRtaW46czNjcmV0";
const SESSIONS: &str = "/redfish/v1/Logins";

#[derive(Default)]
pub struct State {
    pub resources: BTreeMap<String, Value>,
    pub logins: u32,
    pub sessions: BTreeSet<String>,
    pub requests: Vec<Request>,
    /// Requests are taken and never answered.
    pub hung: bool,
}

#[derive(Clone)]
pub struct Request {
    method: String,
    path: String,
    pub headers: BTreeMap<String, String>,
    body: Value,
}

pub struct Bmc {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

pub fn link(path: &str) -> Value {
    json!({"@odata.id": path})
}

impl Bmc {
    pub fn start(tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let bmc = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        bmc.set(
            "/redfish/v1/",
            json!({"Chassis": link("/redfish/v1/Chassis"), "Links": {"Sessions": link(SESSIONS)}}),
        );
        bmc.set("/redfish/v1/Chassis", json!({"Members": []}));
        let state = bmc.state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (state, tls) = (state.clone(), tls.clone());
                thread::spawn(move || match tls {
                    Some(tls) => {
                        serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream), &state)
                    }
                    None => serve(stream, &state),
                });
            }
        });
        bmc
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn set(&self, path: &str, resource: Value) {
        self.state().resources.insert(path.into(), resource);
    }

    /// Adds a chassis with these resources beneath it. A `Blade` has a computer in it.
    pub fn add_chassis(&self, id: &str, kind: &str, resources: &[(&str, Value)]) {
        let path = format!("/redfish/v1/Chassis/{id}");
        let systems = Vec::from_iter((kind == "Blade").then(|| link("/redfish/v1/Systems/SN1234")));
        let mut chassis =
            json!({"Id": id, "ChassisType": kind, "Links": {"ComputerSystems": systems}});
        for (name, resource) in resources {
            chassis[name] = link(&format!("{path}/{name}"));
            self.set(&format!("{path}/{name}"), resource.clone());
        }
        self.set(&path, chassis);
        let mut state = self.state();
        let collection = state.resources.get_mut("/redfish/v1/Chassis").unwrap();
        collection["Members"].as_array_mut().unwrap().push(link(&path));
    }
}

/// Makes a self-signed `bmc.pem` for 127.0.0.1 in `folder`.
pub fn self_signed(folder: &Path) -> Arc<ServerConfig> {
    let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bmc \
                     -addext subjectAltName=IP:127.0.0.1 -keyout bmc.key -out bmc.pem";
    stdout_of(Command::new("openssl").args(arguments.split(' ')).current_dir(folder));
    let certificate = CertificateDer::from_pem_file(folder.join("bmc.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(folder.join("bmc.key")).unwrap();
    let builder = ServerConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions();
    Arc::new(
        builder.unwrap().with_no_client_auth().with_single_cert(vec![certificate], key).unwrap(),
    )
}

fn serve(stream: impl Read + Write, state: &Mutex<State>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let request = read_request(&mut stream)?;
        let Some((status, headers, body)) = state.lock().unwrap().answer(request) else { continue };
        let body = body.to_string();
        let response =
            format!("HTTP/1.1 {status} X\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
        stream.get_mut().write_all(response.as_bytes())?;
        stream.get_mut().flush()?;
    }
}

fn read_request(stream: &mut impl BufRead) -> io::Result<Request> {
    let head = stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head: Vec<String> = head.collect();
    let (first, headers) = head.split_first().ok_or(io::ErrorKind::UnexpectedEof)?;
    let headers = headers.iter().filter_map(|line| line.split_once(": "));
    let headers: BTreeMap<_, _> =
        headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let mut body =
        vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body)?;
    let words: Vec<&str> = first.split(' ').collect();
    let body = serde_json::from_slice(&body).unwrap_or_default();
    Ok(Request { method: words[0].into(), path: words[1].into(), headers, body })
}

impl State {
    fn answer(&mut self, request: Request) -> Option<(u16, String, Value)> {
        self.requests.push(request.clone());
        let Request { method, path, headers, body } = request;
        let is_known = headers.get("authorization").is_some_and(|login| login == BASIC)
            || headers.get("x-auth-token").is_some_and(|token| self.sessions.contains(token));
        let (status, resource) = match (&*method, &*path) {
            _ if self.hung => return None,
            ("POST", SESSIONS) if body == json!({"UserName": "admin", "Password": PASSWORD}) => {
                self.logins += 1;
                let token = format!("token{}", self.logins);
                let headers =
                    format!("X-Auth-Token: {token}\r\nLocation: https://bmc{SESSIONS}/{token}\r\n");
                self.sessions.insert(token);
                return Some((201, headers, json!({})));
            }
            _ if !is_known && path != "/redfish/v1/" => (401, None),
            ("DELETE", _) if self.sessions.remove(path.rsplit('/').next()?) => (200, None),
            _ => self
                .resources
                .get(&path)
                .map_or((404, None), |resource| (200, Some(resource.clone()))),
        };
        Some((status, String::new(), resource.unwrap_or_default()))
    }
}
