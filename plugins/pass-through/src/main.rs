//! The `pass-through` strategy: the newest point, less its fraction, is the count.

use tidewright_sdk::{
    Config, Description, Error, Plugin, Result, Traits, number,
    strategy::{self, Input, Proposal, Strategy},
};

struct PassThrough;

impl Strategy for PassThrough {
    fn run(&self, input: &Input) -> Result<Proposal> {
        let whole = number::snap(input.last()?).trunc();
        if whole < 0.0 {
            return Err(Error::failed(format!("the metric is {whole}, which is not a count")));
        }
        let mut why = format!("its query gives {}", whole as u32);
        let wanted = input.limit_step(whole as u32, &mut why)?;
        Ok(Proposal::towards(wanted, input.count, why))
    }
}

impl Plugin for PassThrough {
    fn describe() -> Description {
        let description = Description::new("pass-through", env!("CARGO_PKG_VERSION")).with_keys(Input::step_keys());
        Description { stateless: true, single_point: true, ..description }
    }

    fn traits() -> Option<Traits> {
        Some(Traits { takes_a_count: true, ..Traits::default() })
    }

    async fn configure(_: Config, _: Option<&Self>) -> Result<Self> {
        Ok(Self)
    }
}

fn main() -> std::process::ExitCode {
    strategy::serve::<PassThrough>()
}

#[test]
fn asks_for_the_newest_point() {
    use tidewright_sdk::Answer::*;
    let answer = |limit, values: &[f64], count| {
        PassThrough.run(&Input::of([limit], values, count)).ok().map(|proposal| proposal.answer)
    };
    assert_eq!(answer(("", ""), &[4.0, 17.9], 6), Some(Up(17)));
    assert_eq!(answer(("", ""), &[6.7], 6), Some(Hold));
    assert_eq!(answer(("", ""), &[5.99], 6), Some(Down(5)));
    assert_eq!(answer(("", ""), &[5.999999999999999], 6), Some(Hold));
    assert_eq!(answer(("max_scale_up", "5"), &[40.0], 11), Some(Up(16)));
    assert_eq!(answer(("max_scale_down", "4"), &[1.0], 14), Some(Down(10)));
    assert_eq!([answer(("", ""), &[-1.0], 6), answer(("", ""), &[], 6)], [None; 2]);
}
