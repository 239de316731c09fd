//! Custom calls that go to handlers written for XLA's foreign function interface.

mod staging;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use xla_hlo::interchange::{Convention, Written};
use xla_hlo::{CustomCall, Op};
use xla_service::{ArrayShape, CustomCallFrame, Error, Module, Result, Shape};
use xla_stablehlo::ConfigValue;

use self::staging::Staged;
use crate::abi::ffi::{Call, Handlers, Invocation, Operand, Stage, States, UserData};
use crate::device::Device;

/// A program's calls, by target and configuration. Calls that agree in their shapes too are one site.
#[derive(Default)]
pub(crate) struct Sites(HashMap<String, HashMap<Vec<u8>, Vec<Site>>>);

/// The context of a run that has such calls, or callbacks.
pub(crate) struct Run {
    pub sites: Option<Arc<Sites>>,
    pub user_data: Vec<UserData>,
    pub id: i64,
    /// The first of its devices in this process.
    pub device: &'static Device,
}

struct Site {
    handlers: Handlers,
    attributes: BTreeMap<String, ConfigValue>,
    /// Arrays in the layouts that the handler needs, and tokens.
    operands: Vec<Shape>,
    results: Vec<Shape>,
    /// For each operand, the result that starts as it.
    aliases: Vec<Option<usize>>,
    states: States,
}

impl Sites {
    /// Instantiates the handlers that a module calls, if there are any, and makes them known to the devices.
    pub fn of(module: &Module, device: &'static Device) -> Result<Option<Arc<Self>>> {
        let (mut sites, written) = (Self::default(), Written::new(module));
        for (number, computation) in written.module.iter() {
            for (id, instr) in computation.iter() {
                let Op::CustomCall(call) = &instr.op else { continue };
                let Some(handlers) = Handlers::named(&call.target) else { continue };
                let operands =
                    instr.operands.iter().map(|&id| computation[id].shape.clone()).collect();
                let site = Site::new(handlers, call, operands, written.convention(number, id));
                site.and_then(|site| sites.add(call, site, device)).map_err(|error| {
                    error.context(format_args!("custom call `{}`", call.target))
                })?;
            }
        }
        for target in sites.0.keys() {
            let name = target.clone();
            // An earlier program may have registered it.
            _ = device.local().custom_calls().register(target, move |frame| call(&name, frame));
        }
        Ok((!sites.0.is_empty()).then(|| Arc::new(sites)))
    }

    fn add(&mut self, call: &CustomCall, site: Site, device: &'static Device) -> Result<()> {
        let of_target = self.0.entry(call.target.clone()).or_default();
        let alike = of_target.entry(call.backend_config.clone()).or_default();
        if !alike
            .iter()
            .any(|other| (&other.operands, &other.results) == (&site.operands, &site.results))
        {
            site.instantiate(device)?;
            alike.push(site);
        }
        Ok(())
    }
}

fn call(target: &str, frame: &mut CustomCallFrame<'_, '_>) -> Result<()> {
    let lost = || Error::internal("the program was not compiled with this handler");
    let run = frame.context::<Run>().ok_or_else(lost)?;
    let of_target = run.sites.as_ref().and_then(|sites| sites.0.get(target));
    let alike = of_target.and_then(|sites| sites.get(frame.config())).ok_or_else(lost)?;
    let device = frame
        .member()
        .map_or(run.device, |member| run.device.client.local_devices()[member.ordinal()]);
    let operands = frame.operands();
    let results: Vec<_> = frame.results().collect();
    let fits = |site: &&Site| {
        are_compatible(&site.operands, operands.iter().map(|operand| operand.0))
            && are_compatible(&site.results, results.iter().map(|result| result.0))
    };
    let site = alike.iter().find(fits).ok_or_else(lost)?;
    site.run(
        (run, device),
        operands.iter().map(|operand| operand.1),
        results.into_iter().map(|result| result.1),
    )
}

fn are_compatible<'a>(leaves: &[Shape], mut arrays: impl Iterator<Item = &'a ArrayShape>) -> bool {
    let mut own = leaves.iter().filter_map(Shape::as_array);
    own.all(|array| arrays.next().is_some_and(|other| array.is_compatible(other)))
        && arrays.next().is_none()
}

impl Site {
    fn new(
        handlers: Handlers,
        call: &CustomCall,
        operands: Vec<Shape>,
        convention: Option<&Convention>,
    ) -> Result<Self> {
        let attributes = match String::from_utf8_lossy(&call.backend_config) {
            text if text.is_empty() => BTreeMap::new(),
            text => xla_stablehlo::parse_backend_config(&text).map_err(Error::invalid_argument)?,
        };
        let layouts = convention.and_then(|convention| convention.layouts.clone());
        let (operands, result) = layouts.unwrap_or((operands, call.shape.clone()));
        let operands = Shape::tuple(operands).map_err(Error::invalid_argument)?;
        let (operands, results) = (operands.leaves(), result.leaves());
        let mut aliases = vec![None; operands.len()];
        for alias in convention.iter().flat_map(|convention| &convention.aliases) {
            let index = [&[alias.parameter], &alias.parameter_index[..]].concat();
            let operand = operands.iter().position(|(place, _)| place[..] == index);
            let result = results.iter().position(|(place, _)| *place == alias.output);
            let pair = operand.zip(result).filter(|&(operand, result)| {
                operands[operand].1.byte_size() == results[result].1.byte_size()
            });
            let (operand, result) = pair.ok_or_else(|| {
                Error::invalid_argument(format_args!(
                    "operand {} does not fit the result that it is aliased to",
                    alias.parameter
                ))
            })?;
            aliases[operand] = Some(result);
        }
        let [operands, results] = [operands, results]
            .map(|leaves| leaves.into_iter().map(|(_, leaf)| leaf.clone()).collect());
        Ok(Self { handlers, attributes, operands, results, aliases, states: States::default() })
    }

    fn instantiate(&self, device: &'static Device) -> Result<()> {
        let call = Call {
            operands: self.operands.iter().map(|shape| (shape, Operand::Nothing)).collect(),
            results: self.results.iter().map(|shape| (shape, None)).collect(),
            attributes: &self.attributes,
        };
        self.handlers.run(
            &[Stage::Instantiate],
            call,
            &Invocation::new(&self.states, &[], 0, device),
        )
    }

    /// The iterators have the arrays, row-major, and nothing for a token.
    fn run<'a>(
        &self,
        (run, device): (&Run, &'static Device),
        mut inputs: impl Iterator<Item = &'a [u8]>,
        mut outputs: impl Iterator<Item = &'a mut [u8]>,
    ) -> Result<()> {
        let input = |shape: &Shape| {
            shape.as_array().and_then(|array| Some(staging::operand(array, inputs.next()?)))
        };
        let inputs =
            self.operands.iter().map(input).map(Option::transpose).collect::<Result<Vec<_>>>()?;
        let output = |shape: &Shape| {
            shape.as_array().and_then(|array| Some(Staged::new(array, outputs.next()?)))
        };
        let mut outputs =
            self.results.iter().map(output).map(Option::transpose).collect::<Result<Vec<_>>>()?;

        let mut results = Vec::with_capacity(outputs.len());
        for (shape, output) in self.results.iter().zip(&mut outputs) {
            results.push((shape, output.as_mut().map(Staged::bytes).transpose()?));
        }
        let mut operands = Vec::with_capacity(inputs.len());
        for ((shape, input), alias) in self.operands.iter().zip(&inputs).zip(&self.aliases) {
            let taken_over = alias.and_then(|result| Some((result, results[result].1.as_mut()?)));
            let operand = match (input, taken_over) {
                (None, _) => Operand::Nothing,
                (Some(input), None) => Operand::Bytes(input),
                (Some(input), Some((result, memory))) => {
                    memory[..input.len()].copy_from_slice(input);
                    Operand::InResult(result)
                }
            };
            operands.push((shape, operand));
        }
        self.handlers.run(
            &[Stage::Prepare, Stage::Initialize, Stage::Execute],
            Call { operands, results, attributes: &self.attributes },
            &Invocation::new(&self.states, &run.user_data, run.id, device),
        )?;
        outputs.into_iter().flatten().try_for_each(Staged::finish)
    }
}
