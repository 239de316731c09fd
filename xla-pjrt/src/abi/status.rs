//! Errors.

use xla_service::{Error, ErrorKind, Result};

use super::{Out, OutSlice, Query};

/// A `PJRT_Error`. Newer callers use the table at its start, and older ones the API's functions.
#[repr(C)]
pub(crate) struct Status {
    methods: &'static Methods,
    error: Error,
}

#[repr(C)]
struct Methods {
    struct_size: usize,
    instance_size: usize,
    extension_start: usize,
    destroy: extern "C" fn(Option<Box<Status>>),
    message: extern "C" fn(&Status, &mut Out<*const u8>, &mut Out<usize>),
    code: extern "C" fn(&Status) -> i32,
    for_each_payload: extern "C" fn(&Status, usize, usize),
}

impl Status {
    pub fn new(error: Error) -> Self {
        extern "C" fn destroy(_: Option<Box<Status>>) {}
        extern "C" fn message(status: &Status, start: &mut Out<*const u8>, len: &mut Out<usize>) {
            start.set(status.error.message().as_ptr());
            len.set(status.error.message().len());
        }
        extern "C" fn code(status: &Status) -> i32 {
            code_of(status.error.kind())
        }
        extern "C" fn for_each_payload(_: &Status, _: usize, _: usize) {}
        static METHODS: Methods = Methods {
            struct_size: size_of::<Methods>(),
            instance_size: size_of::<Status>(),
            extension_start: 0,
            destroy,
            message,
            code,
            for_each_payload,
        };
        Self { methods: &METHODS, error }
    }
}

/// The numbers that PJRT, the FFI and gRPC share. Any other stands for an internal error.
const CODES: [(ErrorKind, i32); 10] = [
    (ErrorKind::Cancelled, 1),
    (ErrorKind::InvalidArgument, 3),
    (ErrorKind::DeadlineExceeded, 4),
    (ErrorKind::NotFound, 5),
    (ErrorKind::PermissionDenied, 7),
    (ErrorKind::ResourceExhausted, 8),
    (ErrorKind::FailedPrecondition, 9),
    (ErrorKind::Unimplemented, 12),
    (ErrorKind::Unavailable, 14),
    (ErrorKind::Unauthenticated, 16),
];

pub(crate) fn code_of(kind: ErrorKind) -> i32 {
    const INTERNAL: i32 = 13;
    CODES.iter().find(|(known, _)| *known == kind).map_or(INTERNAL, |&(_, code)| code)
}

pub(crate) fn kind_of(code: i32) -> ErrorKind {
    CODES.iter().find(|(_, known)| *known == code).map_or(ErrorKind::Internal, |&(kind, _)| kind)
}

pub(crate) fn message(query: &mut Query<'_, Status, OutSlice<u8>>) -> Result<()> {
    query.reply(query.subject.error.message())
}

pub(crate) fn code(query: &mut Query<'_, Status, i32>) -> Result<()> {
    query.reply(code_of(query.subject.error.kind()))
}
