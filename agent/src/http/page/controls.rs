//! Pausing and resuming. The script sends the form to the API, so the API's access rules apply.

use maud::{Markup, html};

/// `policy` is an ID, or empty for every policy.
pub fn controls(policy: &str, is_paused: bool) -> Markup {
    let whom = if policy.is_empty() { " all" } else { "" };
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
        button #pause value="pause" { "Pause" (whom) }
        @if is_paused { button #resume value="resume" { "Resume" (whom) } }
        output #said {}
    } }
}
