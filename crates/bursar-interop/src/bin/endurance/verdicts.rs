//! Prints figures, and keeps count of the bounds that they miss.

use std::process::ExitCode;

#[derive(Default)]
pub struct Verdicts {
    missed: usize,
}

impl Verdicts {
    pub fn note(&self, title: &str, value: f64) {
        println!("  {title:<62}{value:>12.2}");
    }

    pub fn at_most(&mut self, title: &str, value: f64, bound: f64) {
        self.judge(title, value, &format!("at most {bound}"), value <= bound);
    }

    pub fn at_least(&mut self, title: &str, value: f64, bound: f64) {
        self.judge(title, value, &format!("at least {bound}"), value >= bound);
    }

    pub fn conclude(self) -> ExitCode {
        println!("Bounds missed: {}", self.missed);
        if self.missed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }

    fn judge(&mut self, title: &str, value: f64, bound: &str, held: bool) {
        self.missed += usize::from(!held);
        let verdict = if held { "held" } else { "MISSED" };
        println!("  {title:<62}{value:>12.2}  {verdict}: {bound}");
    }
}
