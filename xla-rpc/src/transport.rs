//! What the server and the stub agree on: how messages become bytes, and HTTP/2's settings.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::metadata::AsciiMetadataValue;
use xla_service::{Error, Literal, Result};

pub(crate) const SERVICE_PATH: &str = "/xla.XlaService/";

/// HTTP/2's defaults are for web pages. These let a large literal fill the link.
pub(crate) const STREAM_WINDOW: u32 = 4 << 20;
pub(crate) const CONNECTION_WINDOW: u32 = 16 << 20;
pub(crate) const FRAME_BYTES: u32 = 1 << 20;

/// A peer that vanishes without closing its socket is found by pings.
pub(crate) const PING_INTERVAL: Duration = Duration::from_secs(5);
/// A response header by which a server allows that. Others drop a client that pings more often than
/// every five minutes, unless they are set up not to.
pub(crate) const WELCOMES_PINGS: &str = "xla-welcomes-pings";
pub(crate) const RARE_PING_INTERVAL: Duration = Duration::from_mins(6);

/// Every message that carries a literal or a module has it in this field.
const BULK_FIELD: u32 = 1;

/// The `authorization` header for a token.
pub(crate) fn bearer(token: &str) -> Result<AsciiMetadataValue> {
    let printable = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    let header = format!("Bearer {token}").parse::<AsciiMetadataValue>().ok().filter(|_| printable);
    let mut header = header
        .ok_or_else(|| Error::invalid_argument("a token must be one word of printable ASCII"))?;
    header.set_sensitive(true);
    Ok(header)
}

/// An encoded message, in pieces that may share the memory of a literal.
#[derive(Clone)]
pub(crate) struct Outgoing(Vec<xla_proto::Bytes>);

impl Outgoing {
    pub(crate) fn raw(bytes: Vec<u8>) -> Self {
        Self(vec![xla_proto::Bytes::from_owner(bytes)])
    }

    pub(crate) fn of(message: &impl Message) -> Self {
        Self::raw(message.encode_to_vec())
    }

    /// A message with `literal` in its first field, and defaults in any others.
    pub(crate) fn of_literal(literal: &Literal) -> Self {
        let mut message = Self(xla_proto::encode_literal_in_parts(literal));
        let mut header = Vec::new();
        encode_key(BULK_FIELD, WireType::LengthDelimited, &mut header);
        encode_varint(message.len() as u64, &mut header);
        message.0.insert(0, xla_proto::Bytes::from_owner(header));
        message
    }

    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(|part| part.len()).sum()
    }
}

pub(crate) fn decode<M: Message + Default>(message: Bytes) -> Result<M> {
    xla_proto::check_structure(&message, &[BULK_FIELD]).map_err(Error::invalid_argument)?;
    M::decode(message).map_err(Error::invalid_argument)
}

/// A large literal stays in the memory that it arrived in, which by now nothing else refers to.
pub(crate) fn decode_literal(message: Bytes) -> Result<Literal, xla_proto::DecodeError> {
    const WORTH_KEEPING: usize = 1 << 20;
    match if message.len() >= WORTH_KEEPING { message.try_into_mut() } else { Err(message) } {
        Ok(own) => xla_proto::decode_literal_in_place(own),
        Err(shared) => xla_proto::decode_literal(&shared),
    }
}

/// Leaves decoding to the caller, which can do it off the I/O threads and choose the error.
#[derive(Clone, Copy)]
pub(crate) struct BytesCodec;

impl Codec for BytesCodec {
    type Encode = Outgoing;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for BytesCodec {
    type Item = Outgoing;
    type Error = Status;

    fn encode(&mut self, message: Outgoing, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.reserve(message.len());
        message.0.iter().for_each(|part| buffer.put_slice(part));
        Ok(())
    }
}

impl Decoder for BytesCodec {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
