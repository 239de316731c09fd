//! Steps of training, with the parameters and the optimiser's state kept on the device.

use std::collections::HashMap;

use xla_builder::ElementType::{F32, U64};
use xla_builder::{Literal, Shape, Value, XlaBuilder};
use xla_service::{Argument, Client, Data, ExecuteOptions, Program};

use crate::parameters::declare;
use crate::{Error, Key, Optimizer, Parameters, Result, Scope};

type Loss<'a> = dyn for<'b> Fn(&Scope<'b>, &[Value<'b>]) -> Value<'b> + Send + 'a;

/// Lowers a loss, one batch at a time.
pub struct Trainer<'a> {
    client: Client,
    optimizer: Optimizer,
    loss: Box<Loss<'a>>,
    seed: u64,
    steps: u64,
    /// What it starts from.
    given: Parameters,
    /// There from the first step on.
    state: Option<State>,
    programs: HashMap<Vec<Shape>, Program>,
}

struct State {
    names: Vec<String>,
    /// Each parameter, followed by what the optimiser keeps for it. A step takes them, and gives them back if it succeeds.
    arrays: Option<Vec<Data>>,
}

impl<'a> Trainer<'a> {
    /// `loss` gives a float scalar from the arrays of a batch.
    pub fn new(
        client: &Client,
        optimizer: Optimizer,
        loss: impl for<'b> Fn(&Scope<'b>, &[Value<'b>]) -> Value<'b> + Send + 'a,
    ) -> Self {
        let (client, loss, given) = (client.clone(), Box::new(loss), Parameters::default());
        Self {
            client,
            optimizer,
            loss,
            seed: 0,
            steps: 0,
            given,
            state: None,
            programs: HashMap::new(),
        }
    }

    /// Chooses the first values of the parameters, and the keys of each step. It is 0 otherwise.
    #[must_use]
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Starts afresh from these. Any that the network lacks is a mistake, and any that they lack is new.
    #[must_use]
    pub fn with_parameters(self, given: Parameters) -> Self {
        Self { given, steps: 0, state: None, programs: HashMap::new(), ..self }
    }

    /// Sets the learning rate of the steps to come, which compiles nothing.
    pub fn set_learning_rate(&mut self, learning_rate: f64) {
        self.optimizer.learning_rate = learning_rate;
    }

    /// Updates the parameters in place, and gives the loss from before. A batch of new shapes is compiled for.
    pub fn step(&mut self, batch: &[&Literal]) -> Result<f32> {
        if self.state.is_none() {
            self.state = Some(self.first_state(batch)?);
        }
        let shapes: Vec<_> = batch.iter().map(|array| array.shape().clone()).collect();
        if !self.programs.contains_key(&shapes) {
            self.programs.insert(shapes.clone(), self.compile(batch)?);
        }
        let scalars = [
            Literal::scalar(self.optimizer.learning_rate as f32),
            Literal::scalar(self.steps),
            Literal::scalar(self.seed),
        ];
        let inputs = scalars
            .iter()
            .chain(batch.iter().copied())
            .map(|array| self.client.share_with_server(array));
        let inputs = inputs.collect::<xla_service::Result<Vec<_>>>()?;
        let state = self.state.as_mut().ok_or(Error::Lost)?;
        let donated = state.arrays.take().ok_or(Error::Lost)?.into_iter().map(Argument::Donated);
        let arguments = donated.chain(inputs.iter().map(Argument::Borrowed));
        let results = self.client.execute_with(
            &self.programs[&shapes],
            arguments,
            &ExecuteOptions::default(),
        )?;
        let arrays = state.arrays.insert(self.client.deconstruct_tuple(&results)?);
        let loss = arrays.pop().expect("the loss comes last");
        self.steps += 1;
        Ok(self.client.transfer_to_client(&loss)?.get(&[])?)
    }

    /// A copy of the parameters as they are now.
    pub fn parameters(&self) -> Result<Parameters> {
        let Some(State { names, arrays }) = &self.state else { return Ok(self.given.clone()) };
        let arrays = arrays.as_ref().ok_or(Error::Lost)?.iter().step_by(self.optimizer.arrays());
        names
            .iter()
            .zip(arrays)
            .map(|(name, data)| Ok((name, self.client.transfer_to_client(data)?)))
            .collect()
    }

    fn first_state(&self, batch: &[&Literal]) -> Result<State> {
        let b = XlaBuilder::new("parameters");
        let scope = Scope::new(&b, None, Some(Key::new(b.constant(0))));
        b.build((self.loss)(&scope, &declare(&b, batch)))?;
        let requests = scope.into_requests();

        let b = XlaBuilder::new("initialize");
        if let Some((name, _)) = self.given.iter().find(|(name, _)| !requests.contains_key(*name)) {
            b.fail(format!("the network has no parameter named `{name}`, which it was given"));
        }
        let given = self
            .given
            .iter()
            .map(|(name, array)| (name.to_owned(), b.parameter_of_shape(name, array.shape())));
        let (given, mut arrays) = (Scope::new(&b, Some(given.collect()), None), Vec::new());
        let [key, _] = Key::new(b.constant(self.seed)).split();
        for (name, (dims, init)) in &requests {
            arrays.push(match self.given.get(name) {
                Some(_) => given.parameter(name, dims, *init),
                None => init.draw(&b, key.fold_in(hash(name)), dims),
            });
            arrays.extend(vec![b.zeros(F32, dims); self.optimizer.arrays() - 1]);
        }
        let program = self.client.compile(&b.build(b.tuple(&arrays))?)?;
        let given = self.given.iter().map(|(_, array)| self.client.share_with_server(array));
        let all = self.client.execute(
            &program,
            &given.collect::<xla_service::Result<Vec<_>>>()?.iter().collect::<Vec<_>>(),
        )?;
        Ok(State {
            names: requests.into_keys().collect(),
            arrays: Some(self.client.deconstruct_tuple(&all)?),
        })
    }

    fn compile(&self, batch: &[&Literal]) -> Result<Program> {
        let Some(State { names, arrays: Some(arrays) }) = &self.state else {
            return Err(Error::Lost);
        };
        let (b, each) = (XlaBuilder::new("step"), self.optimizer.arrays());
        let declared = arrays
            .iter()
            .zip(0..)
            .map(|(data, at)| b.parameter_of_shape(&names[at / each], data.shape()).donated());
        let state: Vec<_> = declared.collect();
        let [rate, number, seed] = [("rate", F32), ("step", U64), ("seed", U64)]
            .map(|(name, ty)| b.parameter(name, ty, &[]));
        let (batch, [_, key]) = (declare(&b, batch), Key::new(seed).split());
        let (loss, gradients) =
            b.value_and_grad(state.iter().copied().step_by(each).collect(), |values: Vec<_>| {
                let named = names.iter().cloned().zip(values).collect();
                (self.loss)(&Scope::new(&b, Some(named), Some(key.fold_in(number))), &batch)
            });
        let next = self.optimizer.update(&state, &gradients, rate, number);
        Ok(self.client.compile(&b.build(b.tuple(&[next, vec![loss.convert(F32)]].concat()))?)?)
    }
}

/// FNV-1a. The standard library's hash may change between releases, and first values must not.
fn hash(name: &str) -> u64 {
    name.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}
