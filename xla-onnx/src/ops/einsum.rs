//! `Einsum`, as products of two operands at a time.

use xla_builder::ElementType::S32;
use xla_builder::{Dims, DotDims, Value};

use crate::site::Site;
use crate::{Result, ensure, quoted};

/// A letter's code. The dimensions of an ellipsis count down from -1 at its right, so they sort first.
type Label = i32;

struct Term<'b> {
    value: Value<'b>,
    labels: Vec<Label>,
}

pub fn einsum<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let equation = n.text("equation")?.ok_or("it has no equation")?.replace(' ', "");
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(l, r)| (l, Some(r)));
    let (inputs, misfit) = (n.all(0)?, || format!("{} does not fit its inputs", quoted(&equation)));
    ensure!(left.split(',').count() == inputs.len(), "{}", misfit());
    let term = |(text, value): (&str, Value<'b>)| {
        let labels = labels(text, value.rank().saturating_sub(text.replace('.', "").len()));
        Some(Term { value, labels: labels.filter(|labels| labels.len() == value.rank())? })
    };
    let mut terms: Vec<_> =
        left.split(',').zip(inputs).map(term).collect::<Option<_>>().ok_or_else(misfit)?;

    let mut sizes: Vec<_> =
        terms.iter().flat_map(|term| term.labels.iter().copied().zip(term.value.dims())).collect();
    let all: Vec<_> = sizes.iter().map(|&(label, _)| label).collect();
    // Of a label's sizes, one that is not 1 comes first, and stays.
    sizes.sort_by_key(|&(label, size)| (label, size == 1));
    sizes.dedup_by_key(|&mut (label, _)| label);
    let known: Vec<_> = sizes.iter().map(|&(label, _)| label).collect();
    let is_free =
        |label: &Label| *label < 0 || all.iter().filter(|&other| other == label).count() == 1;
    let output = match right {
        Some(text) => labels(text, known.iter().filter(|&&label| label < 0).count()),
        None => Some(known.iter().copied().filter(is_free).collect()),
    };
    let output = output
        .filter(|labels| labels.iter().all(|label| known.contains(label)))
        .ok_or_else(misfit)?;

    let size_of =
        |label: &Label| sizes.iter().find(|pair| pair.0 == *label).map_or(1, |pair| pair.1);
    for term in &mut terms {
        term.value = term.value.broadcast_to(&term.labels.iter().map(size_of).collect::<Dims>());
        term.take_diagonals();
    }
    let mut result = terms.remove(0);
    while !terms.is_empty() {
        let next = terms.remove(0);
        let later: Vec<_> =
            terms.iter().flat_map(|term| &term.labels).chain(&output).copied().collect();
        result = result.times(next, &later);
    }
    result.sum_unless(&output);
    Ok(result
        .value
        .transpose(&output.iter().filter_map(|label| result.position(label)).collect::<Dims>()))
}

/// `None` if the text is not letters and at most one ellipsis, which stands for `hidden` dimensions.
fn labels(text: &str, hidden: usize) -> Option<Vec<Label>> {
    let letters = |part: &str| -> Option<Vec<_>> {
        part.chars().map(|c| c.is_ascii_alphabetic().then_some(c as Label)).collect()
    };
    let Some((before, after)) = text.split_once("...") else { return letters(text) };
    Some([letters(before)?, (-(hidden as Label)..0).collect(), letters(after)?].concat())
}

impl Term<'_> {
    fn position(&self, label: &Label) -> Option<usize> {
        self.labels.iter().position(|own| own == label)
    }

    fn take_diagonals(&mut self) {
        for later in (0..self.labels.len()).rev() {
            let Some(first) = self.position(&self.labels[later]).filter(|&first| first < later)
            else {
                continue;
            };
            let places = |dimension| self.value.builder().iota(S32, &self.value.dims(), dimension);
            self.value =
                places(first).eq(places(later)).select(self.value, 0).reduce_sum(&[later as isize]);
            self.labels.remove(later);
        }
    }

    fn sum_unless(&mut self, needed: &[Label]) {
        let spent = (0..self.labels.len()).filter(|&i| !needed.contains(&self.labels[i]));
        let spent = super::axes(spent);
        if !spent.is_empty() {
            self.value = self.value.reduce_sum(&spent);
            self.labels.retain(|label| needed.contains(label));
        }
    }

    /// Sums over the labels that are not `needed` later.
    fn times(mut self, mut other: Self, needed: &[Label]) -> Self {
        self.sum_unless(&[needed, &other.labels].concat());
        other.sum_unless(&[needed, &self.labels].concat());
        let shared =
            (0..self.labels.len()).filter_map(|i| Some((i, other.position(&self.labels[i])?)));
        let (batch, contracting): (Vec<_>, Vec<_>) =
            shared.partition(|&(i, _)| needed.contains(&self.labels[i]));
        let dims = DotDims { contracting: &contracting, batch: &batch, result_type: None };
        let own = self.labels.iter().filter(|label| other.position(label).is_none());
        let others = other.labels.iter().filter(|label| self.position(label).is_none());
        let labels =
            batch.iter().map(|&(i, _)| &self.labels[i]).chain(own).chain(others).copied().collect();
        Self { value: self.value.dot_general(other.value, dims), labels }
    }
}
