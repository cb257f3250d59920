//! A real server with TLS on loopback, and the ways to miss it.

use std::fs;

use clap::{Args, Command, FromArgMatches};
use joulebook_common::web_server::{self, Limits, WebFlags, WebServer};
use reqwest::StatusCode;

use super::*;

#[test]
fn a_failure_of_tls_names_its_cure() {
    let folder = tempfile::tempdir().unwrap();
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    for (name, text) in [
        ("own.crt", own.cert.pem()),
        ("own.key", own.signing_key.serialize_pem()),
        ("web.yml", "tls_server_config: {cert_file: own.crt, key_file: own.key}".to_owned()),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let flag = format!("--web.config.file={}", folder.path().join("web.yml").display());
    let flags = WebFlags::augment_args(Command::new("serve")).get_matches_from(["serve", &flag]);
    let server = WebServer::bind(&WebFlags::from_arg_matches(&flags).unwrap(), "127.0.0.1:0");
    let server = server.unwrap();
    let url = server.urls().unwrap().remove(0);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let limits = Limits { connections: 8, requests: 2, reply_bytes: 1 << 20 };
        server.spawn(limits, |_| async { web_server::text(StatusCode::OK, "") }).unwrap();
    });

    let failure = |url: String| {
        let failure = runtime.spawn_blocking(move || {
            let web = WebClientConfig::from_url(url.parse().unwrap()).client(TIMEOUT).unwrap();
            format!("{:#}", with_cure(web.send(web.get("/")).unwrap_err()))
        });
        runtime.block_on(failure).unwrap()
    };
    let plain = failure(url.replace("https", "http"));
    assert!(plain.ends_with("its URL begins with https://"), "{plain}");
    let untrusted = failure(url);
    assert!(untrusted.ends_with("`tls_config: {ca_file: ...}` in client.yml"), "{untrusted}");
}
