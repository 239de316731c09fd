//! Runs that are queued on a stream, whose results are handed out before they exist.

use super::LocalExecutable;
use super::local_executable::Inner;
use crate::{Argument, Buffer, DeviceMemory, ExecuteOptions, Result, ScopedShapedBuffer, Stream};

/// Memory for the result of one run, from [`LocalExecutable::allocate_result`].
#[derive(Debug, Default)]
pub struct ResultMemory(Vec<Option<DeviceMemory>>);

impl ResultMemory {
    /// Where the run will leave a leaf of its result, unless that takes over an argument's memory.
    pub fn address(&self, leaf: usize) -> Option<*const u8> {
        Some(self.0.get(leaf)?.as_ref()?.address())
    }
}

impl LocalExecutable {
    /// Queues a run, and returns its result at once. A failure shows in the result's ready event,
    /// and in whatever reads the result.
    pub fn run_async<'a>(
        &self,
        stream: &Stream,
        arguments: impl IntoIterator<Item = Argument<'a, ScopedShapedBuffer>>,
        options: &ExecuteOptions,
    ) -> Result<ScopedShapedBuffer> {
        self.run_async_into(stream, arguments, ResultMemory::default(), options)
    }

    /// Allocates ahead of a run, so that a lack of memory and the result's addresses are known at once.
    pub fn allocate_result(&self) -> Result<ResultMemory> {
        let allocator = self.transfers().allocator();
        let leaves = self.0.results.iter().map(|leaf| {
            leaf.aliases.is_none().then(|| allocator.allocate(leaf.extent.size)).transpose()
        });
        leaves.collect::<Result<_>>().map(ResultMemory)
    }

    /// [`run_async`](Self::run_async), into memory that this executable has allocated.
    pub fn run_async_into<'a>(
        &self,
        stream: &Stream,
        arguments: impl IntoIterator<Item = Argument<'a, ScopedShapedBuffer>>,
        memory: ResultMemory,
        options: &ExecuteOptions,
    ) -> Result<ScopedShapedBuffer> {
        let own = |argument: Argument<'_, ScopedShapedBuffer>| match argument {
            Argument::Borrowed(value) => (Some(value.clone()), None),
            Argument::Donated(value) => (None, Some(value)),
        };
        let arguments: Vec<_> = arguments.into_iter().collect();
        self.check(&arguments)?;
        let views: Vec<_> = arguments.iter().map(|argument| argument.value().view()).collect();
        let writes = stream.wait_for_writes(&views);
        let (borrowed, donated): (Vec<_>, Vec<_>) = arguments.into_iter().map(own).unzip();

        let result = self.promised_result();
        let (this, promise, options) = (self.clone(), result.clone(), options.clone());
        let member = options.member.clone();
        let done = stream.enqueue(move || {
            writes()?;
            let pairs = borrowed.iter().zip(donated);
            let arguments = pairs.filter_map(|(b, d)| {
                b.as_ref().map(Argument::Borrowed).or(d.map(Argument::Donated))
            });
            let computed = this.run_into(&mut arguments.collect::<Vec<_>>(), memory, &options)?;
            promise
                .view()
                .buffers()
                .zip(computed.view().buffers())
                .for_each(|(to, from)| to.fulfil(from));
            Ok(())
        });
        member
            .into_iter()
            .for_each(|member| done.on_ready(move |outcome| member.leave(outcome.as_ref().err())));
        result.view().buffers().for_each(|buffer| buffer.set_last_write(done.clone()));
        Ok(result)
    }

    fn run_into(
        &self,
        arguments: &mut [Argument<'_, ScopedShapedBuffer>],
        mut memory: ResultMemory,
        options: &ExecuteOptions,
    ) -> Result<ScopedShapedBuffer> {
        self.rearrange(arguments)?;
        let mut results = Vec::with_capacity(self.0.results.len());
        for (position, leaf) in self.0.results.iter().enumerate() {
            // Memory that was meant for another program or device is not trusted.
            let fits = |given: &DeviceMemory| {
                leaf.aliases.is_none()
                    && given.size() == leaf.extent.size
                    && self.transfers().can_address(given)
            };
            let given = memory.0.get_mut(position).and_then(Option::take).filter(fits);
            results.push(given.map_or_else(|| self.memory_for(leaf, arguments), Ok)?);
        }
        self.call(arguments, &mut results, options)?;
        let leaves = results.into_iter().map(Buffer::new).collect();
        self.transfers().with_tables(self.0.signature.result.clone(), leaves)
    }

    fn promised_result(&self) -> ScopedShapedBuffer {
        let (Inner { signature, results, .. }, transfers) = (&*self.0, self.transfers());
        let tuples = signature
            .result
            .subshapes()
            .into_iter()
            .filter(|(_, shape)| shape.as_tuple().is_some());
        ScopedShapedBuffer {
            shape: signature.result.clone(),
            device: transfers.device(),
            leaves: results.iter().map(|leaf| Buffer::promised(leaf.extent.size)).collect(),
            tables: tuples
                .map(|(_, tuple)| Buffer::promised(transfers.byte_size_requirement(tuple)))
                .collect(),
        }
    }
}
