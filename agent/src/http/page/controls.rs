//! Pausing and resuming. The script sends the form to the API, so the API's access rules apply.

use maud::{Markup, html};

/// `policy` is an ID, or empty for every policy.
pub fn controls(policy: &str, is_paused: bool) -> Markup {
    let whom = if policy.is_empty() { " all" } else { "" };
    let of_pausing = is_paused.then_some("This replaces any pause of the same policy and direction. Go on?");
    let of_resuming = policy.is_empty().then_some("This ends every pause, also those of single policies. Go on?");
    html! { form #hold {
        input type="hidden" name="policy" value=(policy);
        select #direction name="direction" aria-label="What to pause" {
            option value="in" { "Scale-in" }
            option value="out" { "Scale-out" }
            option value="" { "Both ways" }
        }
        select #length name="for" aria-label="For how long" {
            option value="1h" { "for an hour" }
            option value="8h" { "for 8 hours" }
            option value="1d" { "for a day" }
            option value="" { "until resumed" }
        }
        button #pause value="pause" data-confirm=[of_pausing] { "Pause" (whom) }
        @if is_paused { button #resume value="resume" data-confirm=[of_resuming] { "Resume" (whom) } }
        output #said {}
    } }
}
