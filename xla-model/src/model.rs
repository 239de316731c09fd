//! A definition on a device: its weights, and an executable for each set of sizes.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use lru::LruCache;
use parking_lot::Mutex;
use xla_hlo::interchange::Port;
use xla_hlo::{Dims, Literal, Shape};
use xla_service::{Argument, Client, Data, DeviceOptions, ExecuteOptions, Program};

use crate::error::{Result, bad_input};
use crate::outputs::OutputIndex;
use crate::slots::Slots;
use crate::{Arguments, Definition, Input, Outputs};

const SIZES_KEPT: NonZeroUsize = NonZeroUsize::new(64).expect("it is not zero");

/// A loaded model. Any number of threads may call it at once. See the [crate's documentation](crate).
pub struct Model {
    definition: Definition,
    client: Client,
    /// For each of the definition's inputs.
    bound: Vec<Option<Resident>>,
    /// The others, which each call gives.
    open: Arc<Slots>,
    outputs: Arc<OutputIndex>,
    /// The definition's own, from the first call on.
    weights: OnceLock<Result<Vec<Data>>>,
    programs: Mutex<LruCache<Key, Compilation>>,
}

/// The dimensions of each array of a call, and its elements if they decide a shape.
type Key = Vec<(Dims, Option<Literal>)>;

/// Threads that ask for the same sizes wait for one.
type Compilation = Arc<OnceLock<Result<Program>>>;

struct Resident {
    array: Literal,
    /// Over the same bytes, if the device can read them. Packed copies last as long as this does.
    data: Data,
}

/// A call whose inputs are being given. [`run`](Self::run) reports the first mistake.
#[must_use]
pub struct Call<'m> {
    model: &'m Model,
    arguments: Result<Arguments>,
    options: ExecuteOptions,
}

impl Model {
    /// Reads a file, to run on all the cores that the process may use.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &DeviceOptions::default())
    }

    /// The same, with a number of threads or a limit on memory.
    pub fn open_with(path: impl AsRef<Path>, options: &DeviceOptions) -> Result<Self> {
        Ok(Self::new(Definition::open(path)?, xla_backend_cpu::client_with(options)))
    }

    /// A model on any client. Models on clones of one client share its threads and memory.
    pub fn new(definition: Definition, client: Client) -> Self {
        Self {
            bound: definition.inputs().iter().map(|_| None).collect(),
            open: Arc::clone(&definition.slots),
            outputs: OutputIndex::new(definition.outputs()).into(),
            weights: OnceLock::new(),
            programs: LruCache::sparse(SIZES_KEPT).into(),
            definition,
            client,
        }
    }

    /// How many sets of sizes keep their executables. The default is 64, and the least recently used goes first.
    pub fn set_cache_capacity(&mut self, sizes: usize) {
        self.programs.get_mut().resize(NonZeroUsize::new(sizes).unwrap_or(NonZeroUsize::MIN));
    }

    /// The arrays that a call takes: those that are not bound.
    pub fn inputs(&self) -> &[Port] {
        &self.open.ports
    }

    /// The arrays that a call gives.
    pub fn outputs(&self) -> &[Port] {
        self.definition.outputs()
    }

    /// Gives one input for all later calls, in place of any array that it was bound to.
    pub fn bind(&mut self, name: &str, array: impl Into<Input>) -> Result<()> {
        let mut arguments = self.definition.arguments();
        arguments.set(name, array)?;
        self.adopt(arguments)
    }

    /// Binds each array of a `.safetensors` or `.npz` file to the input of its name. Arrays that fit none are left out,
    /// and arrays with no names go to the first inputs.
    pub fn bind_file(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let mut arguments = self.definition.arguments();
        arguments.read_files(&[path])?;
        self.adopt(arguments)
    }

    fn adopt(&mut self, arguments: Arguments) -> Result<()> {
        let resident = |array| Ok(Resident { data: self.client.share_with_server(&array)?, array });
        let given = arguments.values.into_iter().map(|array| array.map(resident).transpose());
        let given = given.collect::<Result<Vec<_>>>()?;
        for (bound, given) in self.bound.iter_mut().zip(given) {
            *bound = given.or(bound.take());
        }
        let open = (0..self.bound.len()).filter(|&position| self.bound[position].is_none());
        self.open = self.definition.slots.select(open).into();
        self.programs.get_mut().clear();
        Ok(())
    }

    /// Calls it with an array for each of its [inputs](Self::inputs), in order.
    pub fn run(&self, inputs: impl IntoIterator<Item: Into<Input>>) -> Result<Outputs> {
        inputs.into_iter().fold(self.call(), Call::with_next).run()
    }

    /// Starts a call whose inputs are given by name, or are of several types.
    pub fn call(&self) -> Call<'_> {
        let arguments = Ok(Arguments::new(Arc::clone(&self.open)));
        Call { model: self, arguments, options: ExecuteOptions::default() }
    }

    fn execute(&self, given: &[Literal], options: &ExecuteOptions) -> Result<Outputs> {
        let mut rest = given.iter();
        let arrays = self.bound.iter().map(|bound| match bound {
            Some(resident) => &resident.array,
            None => rest.next().expect("a call gives each input that is not bound"),
        });
        let arrays: Vec<_> = arrays.collect();
        let program = self.program(&arrays)?;
        let share = |array| Ok(self.client.share_with_server(array)?);
        let weights =
            self.weights.get_or_init(|| self.definition.weights().iter().map(share).collect());
        let (weights, parameters) =
            (weights.as_ref().map_err(Clone::clone)?, &program.signature().parameters);

        let (mut arguments, mut next) = (Vec::new(), 0);
        for shape in &parameters[..parameters.len() - weights.len()] {
            let first = next;
            next += if shape.as_array().is_some() { 1 } else { shape.arrays().len() };
            arguments.push(match (shape, self.bound.get(first)) {
                (Shape::Array(_), Some(Some(resident))) => Argument::Borrowed(&resident.data),
                _ => {
                    let own = arrays[first..next].iter().map(|&array| array.clone()).collect();
                    let value = Literal::from_arrays(shape, own).map_err(bad_input)?;
                    Argument::Donated(self.client.share_with_server(&value)?)
                }
            });
        }
        arguments.extend(weights.iter().map(Argument::Borrowed));
        let result = self.fetch(&self.client.execute_with(&program, arguments, options)?)?;
        let arrays = result.arrays().into_iter().cloned().collect();
        Ok(Outputs { arrays, index: Arc::clone(&self.outputs) })
    }

    fn program(&self, arrays: &[&Literal]) -> Result<Program> {
        let open = (0..arrays.len()).filter(|&position| self.bound[position].is_none());
        let part = |i: usize| {
            (
                arrays[i].dims().into(),
                self.definition.depends_on_value(i).then(|| arrays[i].clone()),
            )
        };
        let key: Key = open.map(part).collect();
        let entry = Arc::clone(self.programs.lock().get_or_insert(key.clone(), Arc::default));
        let compile = || Ok(self.client.compile(&self.definition.module_for(arrays, None)?)?);
        let program = entry.get_or_init(compile).clone();
        // The cause may pass, as a lack of memory does.
        if program.is_err() {
            self.programs.lock().pop(&key);
        }
        program
    }

    fn fetch(&self, result: &Data) -> Result<Literal> {
        let result = match self.client.device().zip(result.as_local()) {
            Some((device, value)) => device.transfer_manager().view_as_literal(value)?,
            None => self.client.transfer_to_client(result)?,
        };
        match self.definition.fixed_module() {
            Some(module) => Ok(module.trim_result(result).map_err(xla_service::Error::from)?),
            None => Ok(result),
        }
    }
}

impl Call<'_> {
    /// Gives the input that `name` fits most exactly.
    pub fn with(self, name: &str, array: impl Into<Input>) -> Self {
        self.change(|arguments| arguments.set(name, array))
    }

    /// Gives the first input that has no array yet.
    pub fn with_next(self, array: impl Into<Input>) -> Self {
        self.change(|arguments| arguments.push(array))
    }

    /// Gives a seed, or a way to cancel the run.
    pub fn with_options(self, options: ExecuteOptions) -> Self {
        Self { options, ..self }
    }

    /// Runs the model on the calling thread, after compiling it if these sizes are new.
    pub fn run(self) -> Result<Outputs> {
        self.model.execute(&self.arguments?.into_arrays()?, &self.options)
    }

    fn change(mut self, change: impl FnOnce(&mut Arguments) -> Result<()>) -> Self {
        if let Ok(Err(error)) = self.arguments.as_mut().map(change) {
            self.arguments = Err(error);
        }
        self
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("Model");
        fields.field("inputs", &self.inputs()).field("outputs", &self.outputs());
        fields.finish_non_exhaustive()
    }
}
