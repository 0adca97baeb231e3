//! The quantiles of a timer's last five to ten minutes, to within 5%.

use sketches_ddsketch::{Config, DDSketch};

const PERIOD_SECONDS: i64 = 300;

pub struct Quantiles {
    /// The number of the period that `current` is of.
    period: i64,
    current: DDSketch,
    previous: DDSketch,
}

fn sketch() -> DDSketch {
    DDSketch::new(Config::new(0.05, 256, 0.001))
}

impl Default for Quantiles {
    fn default() -> Self {
        Self { period: 0, current: sketch(), previous: sketch() }
    }
}

impl Quantiles {
    /// `second` is the Unix time.
    pub fn add(&mut self, value: f64, second: i64) {
        let period = second / PERIOD_SECONDS;
        if period != self.period {
            let ended = std::mem::replace(&mut self.current, sketch());
            self.previous = if period == self.period + 1 { ended } else { sketch() };
            self.period = period;
        }
        self.current.add(value);
    }

    /// An idle timer keeps those that it last had.
    pub fn of<const N: usize>(&self, shares: [f64; N]) -> [f64; N] {
        let mut both = self.current.clone();
        // It fails only for sketches of different configs.
        let _ = both.merge(&self.previous);
        // A sketch gives the middle of a bucket, which can lie beyond any sample.
        let within_samples = |value: f64| Some(value.clamp(both.min()?, both.max()?));
        shares.map(|share| both.quantile(share).ok().flatten().and_then(within_samples).unwrap_or(f64::NAN))
    }
}

#[test]
fn the_99th_percentile_is_not_the_largest_sample_and_old_ones_drop_out() {
    let mut quantiles = Quantiles::default();
    (1..=1000u32).for_each(|sample| quantiles.add(if sample == 1000 { 1e6 } else { sample.into() }, sample.into()));
    let [median, high] = quantiles.of([0.5, 0.99]);
    assert!((median - 800.0).abs() < 41.0 && (high - 996.0).abs() < 50.0, "{median} {high}");
}
