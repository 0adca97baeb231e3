//! Demand a little way ahead: the usual shape of this time of day or week, scaled to today's level.

const DAY: i64 = 86_400;

#[derive(Clone, Copy)]
struct Model {
    pattern: &'static str,
    period: i64,
    /// How many past periods make the usual shape.
    depth: i64,
    /// Today's level is taken from this many points, this far apart: few for smooth load, and many for noisy load.
    level: (i64, i64),
}

const WEEKLY: Model = Model { pattern: "weekly", period: 7 * DAY, depth: 4, level: (2, 150) };
const DAILY: Model = Model { pattern: "daily", period: DAY, depth: 7, level: (2, 150) };
/// A tie goes to the earlier one.
const MODELS: [Model; 4] = [WEEKLY, Model { level: (8, 600), ..WEEKLY }, DAILY, Model { level: (8, 600), ..DAILY }];
/// The forecasts of the last day are checked, at this many times.
const TRIALS: i64 = 96;
/// A pattern must beat "no change" by this much, so that chance is not taken for one.
const MARGIN: f64 = 0.85;

/// Unix seconds and demand, oldest first.
pub struct Series {
    points: Vec<(i64, f64)>,
    /// No value is assumed across a longer gap.
    longest_gap: i64,
}

#[derive(Debug, PartialEq)]
pub struct Forecast {
    /// The highest demand expected within the lead time.
    pub peak: f64,
    pub pattern: &'static str,
}

/// Mean absolute errors over the last day.
struct Errors {
    model: f64,
    last_period: f64,
    no_change: f64,
}

impl Series {
    pub fn new(points: Vec<(i64, f64)>) -> Self {
        let length = points.last().zip(points.first()).map_or(0, |(last, first)| last.0 - first.0);
        Self { longest_gap: (length * 3 / points.len().max(1) as i64).clamp(1800, 4 * 3600), points }
    }

    fn at(&self, time: i64) -> Option<f64> {
        let next = self.points.partition_point(|(other, _)| *other < time);
        let (after, later) = *self.points.get(next)?;
        if after == time {
            return Some(later);
        }
        let (before, earlier) = *self.points.get(next.checked_sub(1)?)?;
        (after - before <= self.longest_gap)
            .then(|| earlier + (later - earlier) * (time - before) as f64 / (after - before) as f64)
    }

    /// The median at this time of past periods, so that one odd day does not become the pattern.
    fn usual(&self, time: i64, model: Model) -> Option<f64> {
        let mut past: Vec<f64> = (1..=model.depth).filter_map(|back| self.at(time - back * model.period)).collect();
        past.sort_by(f64::total_cmp);
        Some((past.get(past.len() / 2)? + past[(past.len() - 1) / 2]) / 2.0)
    }

    /// The recent demand, moved as the usual shape moves in the next `ahead`, in proportion to today's level.
    fn predict(&self, now: i64, ahead: i64, model: Model) -> Option<f64> {
        let (points, apart) = model.level;
        let mean = |value: &dyn Fn(i64) -> Option<f64>| {
            (0..points).map(|back| value(now - back * apart)).sum::<Option<f64>>().map(|sum| sum / points as f64)
        };
        let actual = mean(&|time| self.at(time))?;
        let usual = mean(&|time| self.usual(time, model))?;
        let level = if usual > 0.0 { (actual / usual).clamp(0.5, 2.0) } else { 1.0 };
        Some((actual + level * (self.usual(now + ahead, model)? - usual)).max(0.0))
    }

    /// None unless most of the last day can be checked. Each trial sees only what was known at its time.
    fn errors(&self, now: i64, lead: i64, model: Model) -> Option<Errors> {
        // On a fixed grid, so that the verdict does not flicker from one evaluation to the next.
        let pace = DAY / TRIALS;
        let mut sums = [0.0; 3];
        let mut trials = 0;
        for time in (0..TRIALS).map(|back| ((now - lead) / pace - back) * pace) {
            let trial = || {
                Some((
                    self.at(time + lead)?,
                    [self.predict(time, lead, model)?, self.at(time + lead - model.period)?, self.at(time)?],
                ))
            };
            if let Some((actual, guesses)) = trial() {
                sums.iter_mut().zip(guesses).for_each(|(sum, guess)| *sum += (guess - actual).abs());
                trials += 1;
            }
        }
        let [model, last_period, no_change] = sums.map(|sum| sum / trials as f64);
        (trials >= TRIALS * 3 / 4).then_some(Errors { model, last_period, no_change })
    }

    /// The forecast by the pattern that has done best lately, or why there is none to trust.
    pub fn forecast(&self, lead: i64) -> Result<Forecast, &'static str> {
        const TOO_SHORT: &str = "it needs two days of history";
        let now = self.points.last().ok_or(TOO_SHORT)?.0;
        let tried: Vec<_> =
            MODELS.into_iter().filter_map(|model| Some((self.errors(now, lead, model)?, model))).collect();
        // A weekly pattern knows about Monday before Sunday's errors show it, so it wins unless it is clearly worse.
        let score = |(errors, model): &&(Errors, Model)| errors.model * if model.period == DAY { 1.5 } else { 1.0 };
        let (errors, model) = tried.iter().min_by(|a, b| score(a).total_cmp(&score(b))).ok_or(TOO_SHORT)?;
        // A quiet day is as well foretold by "no change", so the pattern may also prove itself on this day of its last period.
        let proves_itself = |errors: &Errors| errors.model < errors.no_change * MARGIN;
        let earlier = || {
            (model.period > DAY).then(|| {
                self.errors(now - model.period + DAY, lead, *model)
                    .or_else(|| self.errors(now - model.period + DAY, lead, DAILY))
            })?
        };
        if errors.model > errors.last_period * (1.0 + 1e-9) + 1e-9 {
            return Err("its recent error is worse than that of \"same as last period\"");
        } else if !proves_itself(errors) && !earlier().is_some_and(|errors| proves_itself(&errors)) {
            return Err("the load shows no daily or weekly pattern");
        }
        let expected = (1..=8).map(|part| self.predict(now, lead * part / 8, *model)).collect::<Option<Vec<f64>>>();
        Ok(Forecast {
            peak: expected.ok_or("the history has a gap at this time")?.into_iter().fold(0.0, f64::max),
            pattern: model.pattern,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(until: i64, mut demand: impl FnMut(i64) -> f64) -> Series {
        Series::new((0..=until).step_by(300).map(|time| (time, demand(time))).collect())
    }

    fn office(time: i64) -> f64 {
        if time / DAY % 7 < 5 && (9 * 3600..17 * 3600).contains(&(time % DAY)) { 900.0 } else { 100.0 }
    }

    #[test]
    fn it_sees_the_morning_coming_once_it_has_two_days() {
        let before_nine = |day| series(day * DAY + 9 * 3600 - 600, office).forecast(900);
        assert_eq!(before_nine(1), Err("it needs two days of history"));
        assert_eq!(before_nine(2), Ok(Forecast { peak: 900.0, pattern: "daily" }));
    }

    #[test]
    fn with_weeks_of_history_it_knows_saturday_from_monday() {
        let before_nine = |day| series(day * DAY + 9 * 3600 - 600, office).forecast(900).map(|forecast| forecast.peak);
        assert_eq!((before_nine(19), before_nine(21)), (Ok(100.0), Ok(900.0)));
    }

    #[test]
    fn a_random_walk_is_no_pattern() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut level = 1000.0;
            let walk = series(10 * DAY, |_| {
                level += random.f64() * 20.0 - 10.0;
                level
            });
            assert!(walk.forecast(900).is_err(), "seed {seed}");
        }
    }
}
