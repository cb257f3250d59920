//! Loopback addresses and HTTP.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::LazyLock;

use joulebook_common::testing::PATIENCE;
use reqwest::blocking::Client;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

/// A loopback address that refuses connections until a server is started on it.
///
/// A socket stays bound to it, without listening, for as long as this process lives. The kernel
/// then hands the port to nobody else, even while the server restarts; a server can still take it
/// with `SO_REUSEADDR`, which Rust's and Go's listeners set.
pub fn free_address() -> SocketAddr {
    let reserve = || {
        let socket = rustix::net::socket_with(
            AddressFamily::INET,
            SocketType::STREAM,
            SocketFlags::CLOEXEC,
            None,
        )?;
        sockopt::set_socket_reuseaddr(&socket, true)?;
        rustix::net::bind(&socket, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))?;
        let address = rustix::net::getsockname(&socket)?.try_into();
        std::mem::forget(socket);
        address
    };
    reserve().expect("a loopback port is free")
}

pub fn client() -> &'static Client {
    static CLIENT: LazyLock<Client> = LazyLock::new(|| {
        // reqwest wants a TLS provider even for plain HTTP. This fails only if it has one.
        let _ = (*joulebook_common::tls::crypto_provider()).clone().install_default();
        let builder = Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE);
        builder.build().expect("a plain HTTP client can be built")
    });
    &CLIENT
}

/// The body of a successful answer.
pub fn get(url: &str) -> reqwest::Result<String> {
    client().get(url).send()?.error_for_status()?.text()
}
