//! Where a server listens, whom it serves, and its limits.

use std::fmt;
use std::time::Duration;

/// How to run a [`Server`](crate::Server). Device memory is limited by the client that it is given.
#[derive(Clone)]
#[non_exhaustive]
pub struct ServerOptions {
    /// The TCP port; 0 picks a free one. The default is XLA's, 1685.
    pub port: u16,
    /// Listen on every interface, and not only on loopback.
    pub any_interface: bool,
    /// A secret that every call must bring, as `authorization: Bearer TOKEN`.
    pub token: Option<String>,
    /// Serve over TLS. It needs the crate's `tls` feature.
    pub tls: Option<TlsIdentity>,
    /// Serve `ResetDevice`, which frees everybody's data.
    pub allow_reset: bool,
    /// Drain and stop when the process gets SIGTERM or Ctrl-C.
    pub stop_on_signals: bool,
    /// The largest request or response. Twice this may be in transit, and as much in compiled
    /// modules. The default is 2 GiB less a byte, which is protobuf's own limit.
    pub max_message_bytes: usize,
    /// Compilations and executions in progress at once, and as many waits for outfeed. The default is 64.
    pub max_concurrent_work: usize,
    /// Handles to executables. The default is 1,024.
    pub max_executables: usize,
    /// Handles to values, in which each array and tuple inside counts as one. The default is 1,048,576.
    pub max_handles: usize,
    /// Open connections. The default is 512.
    pub max_connections: usize,
    /// How long a new connection may take to make a call that is let in. The default is 10 seconds.
    pub handshake_timeout: Duration,
    /// How long a handle outlives the last connection that used it. The default is a minute.
    pub handle_grace: Duration,
    /// How long calls in progress may take to finish when the server stops. The default is 10 seconds.
    pub drain_timeout: Duration,
}

/// A server's certificate chain and private key, in PEM.
#[derive(Clone)]
#[non_exhaustive]
pub struct TlsIdentity {
    /// The certificate, then any intermediates.
    pub certificate: Vec<u8>,
    /// The certificate's private key.
    pub key: Vec<u8>,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self {
            port: 1685,
            any_interface: false,
            token: None,
            tls: None,
            allow_reset: false,
            stop_on_signals: false,
            max_message_bytes: i32::MAX as usize,
            max_concurrent_work: 64,
            max_executables: 1024,
            max_handles: 1 << 20,
            max_connections: 512,
            handshake_timeout: Duration::from_secs(10),
            handle_grace: Duration::from_secs(60),
            drain_timeout: Duration::from_secs(10),
        }
    }
}

impl ServerOptions {
    /// Sets [`port`](Self::port).
    #[must_use]
    pub fn with_port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    /// Sets [`token`](Self::token).
    #[must_use]
    pub fn with_token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Sets [`tls`](Self::tls).
    #[must_use]
    pub fn with_tls(self, certificate: Vec<u8>, key: Vec<u8>) -> Self {
        Self { tls: Some(TlsIdentity { certificate, key }), ..self }
    }
}

/// Leaves out the secrets.
impl fmt::Debug for ServerOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerOptions")
            .field("port", &self.port)
            .field("any_interface", &self.any_interface)
            .finish_non_exhaustive()
    }
}
