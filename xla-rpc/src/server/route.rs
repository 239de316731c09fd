//! From an HTTP request to the service that answers it: the token, the deadline and the size of messages.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tokio_stream::StreamExt;
use tonic::body::Body;
use tonic::{Code, Status};
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;
use xla_service::{Error, ErrorKind, Result};

use super::budget::Share;
use super::call::State;
use super::handles::Session;
use super::methods::Method;
use crate::status::{exhausted, to_status};
use crate::transport::{BytesCodec, SERVICE_PATH, WELCOMES_PINGS};

type Request = http::Request<Body>;
type Response = http::Response<Body>;

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
/// The largest request to the health and reflection services, whose messages are names.
const MAX_NAME_BYTES: usize = 4096;

pub(super) struct Router {
    state: Arc<State>,
    /// gRPC's standard services, by the start of their paths.
    standard: [(&'static str, BoxCloneSyncService<Request, Response, Infallible>); 3],
}

impl Router {
    pub(super) fn new(state: Arc<State>, health: HealthReporter) -> Result<Self> {
        let reflection = || {
            let builder = tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS);
            builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let health = HealthServer::new(HealthService::from_health_reporter(health));
        let (v1, v1alpha) = (
            reflection().build_v1().map_err(Error::internal)?,
            reflection().build_v1alpha().map_err(Error::internal)?,
        );
        let standard = [
            (
                "/grpc.health.v1.",
                BoxCloneSyncService::new(health.max_decoding_message_size(MAX_NAME_BYTES)),
            ),
            (
                "/grpc.reflection.v1.",
                BoxCloneSyncService::new(v1.max_decoding_message_size(MAX_NAME_BYTES)),
            ),
            (
                "/grpc.reflection.v1alpha.",
                BoxCloneSyncService::new(v1alpha.max_decoding_message_size(MAX_NAME_BYTES)),
            ),
        ];
        Ok(Self { state, standard })
    }

    pub(super) async fn route(self: Arc<Self>, request: Request) -> Result<Response, Infallible> {
        let answer = self.answer(request).await;
        let mut response = answer.unwrap_or_else(|error| to_status(error).into_http());
        response.headers_mut().insert(WELCOMES_PINGS, http::HeaderValue::from_static("1"));
        Ok(response)
    }

    async fn answer(&self, request: Request) -> Result<Response> {
        self.authenticate(&request).inspect_err(|error| tracing::debug!("{error}"))?;
        session_of(&request).admit();
        let path = request.uri().path();
        if let Some((_, service)) =
            self.standard.iter().find(|(prefix, _)| path.starts_with(prefix))
        {
            let Ok(response) = service.clone().oneshot(request).await;
            return Ok(response);
        }
        let method = path.strip_prefix(SERVICE_PATH).and_then(Method::named);
        let method =
            method.ok_or_else(|| Error::unimplemented(format_args!("{path} is not served")))?;
        let late = |_| {
            Error::new(
                ErrorKind::DeadlineExceeded,
                format_args!("{} passed its deadline", method.name),
            )
        };
        match time_allowed(&request) {
            Some(time) => {
                tokio::time::timeout(time, self.unary(method, request)).await.map_err(late)?
            }
            None => self.unary(method, request).await,
        }
    }

    fn authenticate(&self, request: &Request) -> Result<()> {
        let Some(token) = &self.state.options.token else { return Ok(()) };
        let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        match header
            .and_then(|header| header.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        {
            Some((_, given)) if given.as_bytes().ct_eq(token.as_bytes()).into() => Ok(()),
            Some(_) => Err(Error::new(ErrorKind::Unauthenticated, "the bearer token is wrong")),
            None => Err(Error::new(ErrorKind::Unauthenticated, "this server needs a bearer token")),
        }
    }

    async fn unary(&self, method: &'static Method, request: Request) -> Result<Response> {
        let (state, session) = (self.state.clone(), session_of(&request));
        let limit = state.options.max_message_bytes;
        // A request counts as its bytes arrive, and the response for as long as its bytes are unsent.
        let in_transit = Arc::new(Mutex::new(state.bytes_in_transit.nothing()));
        let (metering, holding) = (in_transit.clone(), in_transit.clone());
        let request = request.map(|body| {
            StreamBody::new(BodyStream::new(body).map(move |frame| {
                let frame = frame?;
                metering.lock().grow(frame.data_ref().map_or(0, Bytes::len)).map_err(to_status)?;
                Ok::<_, Status>(frame)
            }))
        });
        let handler = tower::service_fn(move |request: tonic::Request<Bytes>| {
            let start = Instant::now();
            let message = request.into_inner();
            let call = method.call(state.clone(), session.clone(), in_transit.clone(), message);
            async move {
                let outcome = call.await;
                log(method.name, outcome.as_ref().map(|_| start.elapsed()));
                outcome.map(tonic::Response::new).map_err(to_status)
            }
        });
        let response = tonic::server::Grpc::new(BytesCodec)
            .max_decoding_message_size(limit)
            .unary(handler, request)
            .await;
        // That is tonic's code for a message over the limit. gRPC's is RESOURCE_EXHAUSTED.
        if response
            .extensions()
            .get::<Status>()
            .is_some_and(|status| status.code() == Code::OutOfRange)
        {
            return Err(exhausted(format_args!(
                "the request is over the server's limit of {limit} bytes"
            )));
        }
        let hold = move |bytes| Bytes::from_owner(Unsent { bytes, _share: holding.clone() });
        Ok(response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&hold)))))
    }
}

/// A message may quote the caller's text, so it is logged with escapes.
fn log(method: &str, outcome: Result<Duration, &Error>) {
    match outcome {
        Ok(elapsed) => tracing::debug!(method, ?elapsed, "ok"),
        Err(error) if error.kind() == ErrorKind::Internal => {
            tracing::error!(method, "{:?}", error.message())
        }
        Err(error) => tracing::debug!(method, kind = ?error.kind(), "{:?}", error.message()),
    }
}

/// A part of a response, which counts as in transit until it has been sent.
struct Unsent {
    bytes: Bytes,
    _share: Arc<Mutex<Share>>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn session_of(request: &Request) -> Session {
    let session = request.extensions().get::<Session>();
    #[cfg(feature = "tls")]
    let session = session.or_else(|| {
        Some(
            request
                .extensions()
                .get::<tonic::transport::server::TlsConnectInfo<Session>>()?
                .get_ref(),
        )
    });
    session.expect("every connection has a session").clone()
}

/// tonic would also stop the call, a moment later, but would say CANCELLED.
fn time_allowed(request: &Request) -> Option<Duration> {
    let header = request.headers().get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_hours(1),
        "M" => Duration::from_mins(1),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    Some((unit * count.parse().ok()?).saturating_sub(Duration::from_millis(1)))
}
