//! What a ready target has.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capacity {
    pub serving: u32,
    pub starting: u32,
    pub leaving: u32,
    /// The part of `leaving` that is our own unfinished retirements.
    pub retiring: u32,
}

impl Capacity {
    pub fn count(&self) -> u32 {
        self.serving.saturating_add(self.starting)
    }
}
