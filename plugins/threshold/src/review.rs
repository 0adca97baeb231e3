//! Rules that are valid, and can never fire or always do.

use tidewright_sdk::{Advice, Config, Feed};

use crate::TRIGGER;

pub fn traps(keys: &Config, feed: Feed) -> Vec<Advice> {
    let mut advice = Vec::new();
    let mut warn = |key: &str, message: &str| advice.push(Advice { key: key.into(), message: message.into() });
    let trigger = keys.int("within_bounds_trigger").ok().flatten().unwrap_or(TRIGGER);
    if let Some(points) = feed.points.filter(|points| trigger > *points as i64) {
        let shortfall = format!("it needs {trigger} points within bounds, and the check gives {points}");
        let message = format!("this rule can never fire: {shortfall}; set within_bounds_trigger = {points}");
        warn("within_bounds_trigger", &message);
    }
    let bound = |key| keys.float(key).ok().flatten();
    let lower = bound("lower_bound").unwrap_or(f64::NEG_INFINITY);
    let upper = bound("upper_bound").unwrap_or(f64::INFINITY);
    let covers_the_bottom = lower <= feed.lowest_value.unwrap_or(f64::NEG_INFINITY);
    let covers_the_top = upper == f64::INFINITY || feed.highest_value.is_some_and(|highest| upper > highest);
    if trigger == 0 || (covers_the_bottom && covers_the_top) {
        let fix = "narrow its bounds, and keep within_bounds_trigger above 0";
        warn("", &format!("this rule always matches, so it scales at every evaluation; {fix}"));
    } else if lower >= upper {
        warn("lower_bound", "this rule can never fire; lower_bound must be below upper_bound");
    }
    advice
}

#[test]
fn each_trap_names_its_key() {
    let mut percentage = Feed::default();
    percentage.points = Some(1);
    percentage.lowest_value = Some(0.0);
    percentage.highest_value = Some(100.0);
    let keys_of = |lower, upper, trigger| {
        let keys = [("lower_bound", lower), ("upper_bound", upper), ("within_bounds_trigger", trigger)];
        traps(&keys.into(), percentage).into_iter().map(|advice| advice.key).collect::<Vec<_>>()
    };
    assert_eq!(keys_of("", "50", ""), ["within_bounds_trigger"]);
    assert_eq!(keys_of("0", "101", "1"), [""]);
    assert_eq!(keys_of("60", "50", "1"), ["lower_bound"]);
    assert_eq!(keys_of("0", "100", "1"), [""; 0]);
}
