//! The profiler's own table. Its structs start with a size alone.

use std::panic::catch_unwind;

use super::{Out, OutSlice};
use crate::profiler;

/// Keeps the trace that the caller has been shown.
type Profiler = Vec<u8>;

/// Nothing fails, so the caller never has an error to ask about.
type Outcome = Option<&'static ()>;

#[repr(C)]
struct Arguments<Subject, Answer> {
    struct_size: usize,
    subject: Subject,
    answer: Out<Answer>,
}

/// The subject is the options, which are not read.
type Create = Arguments<[usize; 2], Box<Profiler>>;

/// Later headers have more functions, but jaxlib 0.10 crashes unless the table has just this size.
#[repr(C)]
pub(super) struct Api {
    struct_size: usize,
    private: usize,
    about_errors: [extern "C" fn(usize) -> Outcome; 3],
    create: extern "C" fn(&mut Create) -> Outcome,
    destroy: extern "C" fn(&mut Arguments<Option<Box<Profiler>>, ()>) -> Outcome,
    start: extern "C" fn(usize) -> Outcome,
    stop: extern "C" fn(usize) -> Outcome,
    collect: extern "C" fn(&mut Arguments<&mut Profiler, OutSlice<u8>>) -> Outcome,
}

pub(super) static API: Api = Api {
    struct_size: size_of::<Api>(),
    private: 0,
    about_errors: [nothing; 3],
    create,
    destroy,
    start,
    stop,
    collect,
};

extern "C" fn nothing(_: usize) -> Outcome {
    None
}

extern "C" fn create(arguments: &mut Create) -> Outcome {
    arguments.answer.set(Box::default());
    None
}

extern "C" fn destroy(arguments: &mut Arguments<Option<Box<Profiler>>, ()>) -> Outcome {
    arguments.subject = None;
    None
}

extern "C" fn start(_: usize) -> Outcome {
    profiler::start();
    None
}

extern "C" fn stop(_: usize) -> Outcome {
    profiler::stop();
    None
}

extern "C" fn collect(arguments: &mut Arguments<&mut Profiler, OutSlice<u8>>) -> Outcome {
    *arguments.subject = catch_unwind(profiler::take_trace).unwrap_or_default();
    arguments.answer.set(arguments.subject[..].into());
    None
}
