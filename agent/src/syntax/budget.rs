//! Bounds the memory of a file's tree, which loops and tiny values can make far larger than the file.

use std::cell::Cell;

use super::{Fault, Span};

const TREE_LIMIT: usize = 28 << 20;
/// About what a value takes, apart from its text.
const VALUE_SIZE: usize = 160;

#[derive(Default)]
pub struct Budget(Cell<usize>);

impl Budget {
    /// Accounts for one more value, with this much text.
    pub fn spend(&self, text_length: usize, at: &Span) -> Result<(), Fault> {
        self.0.set(self.0.get().saturating_add(VALUE_SIZE + text_length));
        if self.0.get() > TREE_LIMIT {
            return Err((at.start..at.start, "the file holds too many values, about 170,000 at most; split it".into()));
        }
        Ok(())
    }
}
