//! A gradient from which a `select` has taken some elements away.
//!
//! They are set to zero as late as can be. Set at once, they would make NaN of the infinite slopes that formulas have in
//! the branches that are not chosen.

use crate::sheet::Term;

#[derive(Clone)]
pub(crate) struct Masked<'a> {
    /// Anything at all, where an element is taken away.
    pub term: Term<'a>,
    /// An element is there if each condition has the value beside it. The outermost `select` comes first.
    pub conditions: Vec<(Term<'a>, bool)>,
}

impl<'a> Masked<'a> {
    pub fn whole(term: Term<'a>) -> Self {
        Self { term, conditions: Vec::new() }
    }

    pub fn with_zeros(&self) -> Term<'a> {
        self.applying_from(0)
    }

    pub fn plus(&self, other: &Self) -> Self {
        let pairs = self.conditions.iter().zip(&other.conditions);
        let common = pairs.take_while(|(a, b)| a.0.id == b.0.id && a.1 == b.1).count();
        Self {
            term: self.applying_from(common) + other.applying_from(common),
            conditions: self.conditions[..common].to_vec(),
        }
    }

    /// The gradient of one branch of a `select`.
    pub fn only_if(mut self, condition: Term<'a>, value: bool) -> Self {
        /// Bounds the work for a long chain of them.
        const MOST_CONDITIONS: usize = 8;
        if self.conditions.len() == MOST_CONDITIONS {
            self = Self::whole(self.with_zeros());
        }
        self.conditions.push((condition, value));
        self
    }

    fn applying_from(&self, first: usize) -> Term<'a> {
        self.conditions[first..].iter().fold(self.term, |term, &(condition, value)| match value {
            true => term.when(condition, 0.0),
            false => term.unless(condition, 0.0),
        })
    }
}
