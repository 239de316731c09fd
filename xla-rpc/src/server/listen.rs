//! Sockets, and the session that lasts as long as each connection.

use std::io::{self, IoSlice};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Sleep, sleep};
use tonic::transport::server::Connected;

use super::budget::{Budget, Share};
use super::handles::Session;

/// Listens on one port of IPv4 and, where the machine has it, of IPv6.
pub(super) fn bind(port: u16, any_interface: bool) -> io::Result<Vec<TcpListener>> {
    let (v4, v6) = match any_interface {
        true => (Ipv4Addr::UNSPECIFIED, Ipv6Addr::UNSPECIFIED),
        false => (Ipv4Addr::LOCALHOST, Ipv6Addr::LOCALHOST),
    };
    // A port that was picked as free on IPv4 may be taken on IPv6.
    let mut attempts = if port == 0 { 16 } else { 1 };
    loop {
        let first = bind_one(v4.into(), port)?;
        attempts -= 1;
        match bind_one(v6.into(), first.local_addr()?.port()) {
            Ok(second) => return Ok(vec![first, second]),
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                tracing::info!("not listening on IPv6: {error}");
                return Ok(vec![first]);
            }
            Err(error) if attempts == 0 => return Err(error),
            Err(_) => {}
        }
    }
}

fn bind_one(ip: IpAddr, port: u16) -> io::Result<TcpListener> {
    let address = SocketAddr::new(ip, port);
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if ip.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.set_reuse_address(cfg!(unix))?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(1024)?;
    TcpListener::from_std(socket.into())
}

/// Passes on each connection that is within the budget.
pub(super) async fn accept(
    listener: TcpListener,
    budget: Arc<Budget>,
    handshake_timeout: Duration,
    accepted: mpsc::Sender<io::Result<Connection>>,
) {
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(pair) => pair,
            Err(error) => {
                // Most likely the process is out of file descriptors, which passes.
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        match budget.take(1) {
            Err(error) => tracing::warn!(%peer, "refused: {error}"),
            Ok(share) => {
                tracing::debug!(%peer, "connected");
                let _ = stream.set_nodelay(true);
                let (session, handshake) = (Session::default(), Box::pin(sleep(handshake_timeout)));
                let connection = Connection { stream, session, handshake, _share: share };
                let _ = accepted.send(Ok(connection)).await;
            }
        }
    }
}

pub(super) struct Connection {
    stream: TcpStream,
    session: Session,
    handshake: Pin<Box<Sleep>>,
    _share: Share,
}

impl Connection {
    /// The socket, unless the peer has taken too long to make its first call. Whether it stalls in
    /// TLS, in HTTP/2's preface or for want of the token, it holds a place that others may need.
    fn stream(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut TcpStream>> {
        if !self.session.is_admitted() && self.handshake.as_mut().poll(context).is_ready() {
            return Err(io::Error::new(io::ErrorKind::TimedOut, "no call was made in time"));
        }
        Ok(Pin::new(&mut self.stream))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.session.close();
    }
}

impl Connected for Connection {
    type ConnectInfo = Session;

    fn connect_info(&self) -> Session {
        self.session.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.stream(context)?.poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.stream(context)?.poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.stream(context)?.poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
