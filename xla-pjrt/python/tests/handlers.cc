// Handlers for test_ffi.py, written as any package's are.

#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>
#include <sstream>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;
using Floats = ffi::Buffer<ffi::F32>;
using Int = ffi::BufferR0<ffi::S32>;

// Shows how an array lies in memory.
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    copy_bytes,
    [](ffi::AnyBuffer from, ffi::Result<ffi::AnyBuffer> to, int64_t count) {
      std::memcpy(to->untyped_data(), from.untyped_data(), count);
      return ffi::Error::Success();
    },
    ffi::Ffi::Bind().Arg<ffi::AnyBuffer>().Ret<ffi::AnyBuffer>().Attr<int64_t>("count"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    bump_first,
    [](Floats x, ffi::Result<Floats> y) {
      y->typed_data()[0] += 1;
      return x.typed_data() == y->typed_data() ? ffi::Error::Success() : ffi::Error::Internal("not in place");
    },
    ffi::Ffi::Bind().Arg<Floats>().Ret<Floats>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    fail_with_attributes,
    [](ffi::Result<Int>, float scale, bool flag, std::string_view text, ffi::Span<const double> list,
       ffi::Dictionary inner) {
      std::ostringstream all;
      all << scale << ' ' << flag << ' ' << text << ' ' << list[0] << ' ' << list[list.size() - 1] << ' '
          << int{*inner.get<uint8_t>("n")};
      return ffi::Error(ffi::ErrorCode::kFailedPrecondition, all.str());
    },
    ffi::Ffi::Bind().Ret<Int>().Attr<float>("scale").Attr<bool>("flag").Attr<std::string_view>("text")
        .Attr<ffi::Span<const double>>("list").Attr<ffi::Dictionary>("inner"));

// Squares each element in a task of its own, and fails for a negative one.
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    square_in_tasks,
    [](ffi::ThreadPool pool, Floats x, ffi::Result<Floats> y) {
      ffi::CountDownPromise done(x.element_count());
      ffi::Future future(done);
      for (size_t i = 0; i < x.element_count(); ++i) {
        pool.Schedule([done, from = x.typed_data()[i], to = y->typed_data() + i]() mutable {
          *to = from * from;
          done.CountDown(from < 0 ? ffi::Error::InvalidArgument("negative") : ffi::Error::Success());
        });
      }
      return future;
    },
    ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<Floats>().Ret<Floats>());

extern "C" {
std::atomic<int> live_counters;
}

struct Counter {
  static ffi::TypeId id;
  int32_t next;
  explicit Counter(int32_t first) : next(first) { ++live_counters; }
  ~Counter() { --live_counters; }
};
ffi::TypeId Counter::id = {};

extern "C" {
ffi::TypeId* counter_id = &Counter::id;
ffi::TypeInfo counter_info = ffi::MakeTypeInfo<Counter>();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    start_counting,
    [](int64_t first) -> ffi::ErrorOr<std::unique_ptr<Counter>> { return std::make_unique<Counter>(first); },
    ffi::Ffi::BindInstantiate().Attr<int64_t>("first"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    count,
    [](Counter* counter, ffi::Result<Int> y, int64_t) {
      *y->typed_data() = counter->next++;
      return ffi::Error::Success();
    },
    ffi::Ffi::Bind().Ctx<ffi::State<Counter>>().Ret<Int>().Attr<int64_t>("first"));
