//! Rounding that forgives float noise, and numbers as people read them.

/// Takes 55.00000000000001 for 55.
pub fn snap(value: f64) -> f64 {
    let nearest = value.round();
    if (value - nearest).abs() <= 1e-9 * nearest.abs().max(1.0) { nearest } else { value }
}

/// The count that covers `value`: never below 0, and saturating.
pub fn round_up(value: f64) -> u32 {
    snap(value).ceil() as u32
}

/// A metric: one decimal, or three significant digits below 1.
pub fn metric(value: f64) -> String {
    match value.abs() {
        size if size > 0.0 && size < 1.0 => format!("{value:.*}", (2.0 - size.log10().floor()).min(12.0) as usize),
        _ => format!("{value:.1}"),
    }
}

/// A metric that has no target to be read against: a whole one shows no decimal.
pub fn plain(value: f64) -> String {
    if value.fract() == 0.0 { format!("{value:.0}") } else { metric(value) }
}

/// A count with the words that agree with it: `counted(2, "node is", "nodes are")`.
pub fn counted(count: impl TryInto<u64>, one: &str, many: &str) -> String {
    let count = count.try_into().unwrap_or_default();
    format!("{count} {}", if count == 1 { one } else { many })
}

/// A number that is about to be rounded to a count, with enough decimals to show which way it goes.
pub fn unrounded(value: f64) -> String {
    let value = snap(value);
    if value.fract() == 0.0 {
        return value.to_string();
    }
    let shows_a_fraction = |text: &String| text.parse::<f64>().is_ok_and(|shown| shown.fract() != 0.0);
    (2..10).map(|places| format!("{value:.places$}")).find(shows_a_fraction).unwrap_or_else(|| value.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_forgives_noise_only() {
        assert_eq!([50.0 * 1.1, 25.0 * 0.28, 7.001, -3.0, 1e300].map(round_up), [55, 7, 8, 0, u32::MAX]);
    }

    #[test]
    fn words_agree_with_their_count() {
        assert_eq!(
            [0, 1, 2].map(|count| counted(count, "node is", "nodes are")),
            ["0 nodes are", "1 node is", "2 nodes are"]
        );
    }

    #[test]
    fn numbers_keep_the_digits_that_matter() {
        assert_eq!([36.588, 0.01234, 0.0].map(metric), ["36.6", "0.0123", "0.0"]);
        assert_eq!([1.0454, 3.0004, 7.000000000000001].map(unrounded), ["1.05", "3.0004", "7"]);
    }
}

/// To a hundredth of a cent, with at least two decimals.
pub fn money(amount: f64) -> String {
    let text = format!("{amount:.4}");
    let with_cents = text.len() - 2;
    text[..text.trim_end_matches('0').len().max(with_cents)].into()
}

#[test]
fn money_keeps_cents_and_drops_idle_zeros() {
    assert_eq!([0.03, 0.1, 2.0, 0.0416, 0.14000000001].map(money), ["0.03", "0.10", "2.00", "0.0416", "0.14"]);
}
