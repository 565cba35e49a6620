//! A line chart of the last minutes. The SVG stretches to its box, so its labels are HTML.

use maud::{Markup, html};

use crate::history::{SECONDS_KEPT, Sample};

const HEIGHT: f64 = 100.0;
/// The time shown is the shortest of these that covers the history: its seconds, and the labels at
/// its start and middle.
const SPANS: [(usize, &str, &str); 3] =
    [(60, "1 min ago", "30 s"), (120, "2 min ago", "1 min"), (SECONDS_KEPT, "5 min ago", "2½ min")];

pub(super) struct Plot {
    pub title: &'static str,
    pub format: fn(f64) -> String,
    /// Fits a scale to the lowest and highest values.
    pub scale: fn(f64, f64) -> Scale,
    pub lines: [Line; 2],
}

pub(super) struct Line {
    pub name: &'static str,
    /// Names its colour and stroke in the style sheet.
    pub class: &'static str,
    /// `None` leaves a gap.
    pub value: fn(&Sample) -> Option<f64>,
}

impl Plot {
    pub fn draw(&self, samples: &[Sample]) -> Markup {
        let span = SPANS.into_iter().find(|span| samples.len() <= span.0);
        let (seconds, start, middle) = span.expect("no more is kept than the longest shows");
        let values = self.lines.iter().flat_map(|line| samples.iter().filter_map(line.value));
        let (lowest, highest) =
            (values.clone().fold(f64::MAX, f64::min), values.fold(0.0, f64::max));
        let scale = (self.scale)(lowest, highest);
        let summary = format!("{}, at most {}", self.title, (self.format)(highest));
        let grid = [0.0, HEIGHT / 2.0, HEIGHT].map(|y| format!("M0 {y}H{}", seconds - 1));
        html! {
            figure.card {
                figcaption {
                    h2 { (self.title) }
                    @for line in &self.lines {
                        @let latest = samples.last().and_then(line.value).map(self.format);
                        span.key.(line.class) {
                            (line.name) " " b { (latest.as_deref().unwrap_or("–")) }
                        }
                    }
                }
                div.plot {
                    div.scale { @for mark in scale.marks() { span { ((self.format)(mark)) } } }
                    svg viewBox={ "0 0 " (seconds - 1) " " (HEIGHT) } preserveAspectRatio="none"
                        role="img" aria-label=(summary) {
                        path.grid d=(grid.concat()) {}
                        @for line in &self.lines { (line.draw(samples, seconds, scale)) }
                    }
                    div.times { span { (start) } span { (middle) } span { "now" } }
                }
            }
        }
    }
}

impl Line {
    fn draw(&self, samples: &[Sample], seconds: usize, scale: Scale) -> Markup {
        let points: Vec<_> =
            (seconds - samples.len()..).zip(samples.iter().map(self.value)).collect();
        let [mut stroke, mut area, mut dots] = [const { String::new() }; 3];
        for run in points.split(|(_, value)| value.is_none()).filter(|run| !run.is_empty()) {
            let point = |(x, value): &(usize, Option<f64>)| {
                Some(format!("{x} {:.1}", HEIGHT * (1.0 - scale.share((*value)?))))
            };
            let path = run.iter().filter_map(point).collect::<Vec<_>>().join("L");
            stroke += &format!("M{path}");
            if run.len() == 1 {
                dots += &format!("M{path}h0");
            }
            area += &format!("M{} {HEIGHT}L{path}V{HEIGHT}z", run[0].0);
        }
        html! {
            g.(self.class) { path.area d=(area) {} path.line d=(stroke) {} path.dots d=(dots) {} }
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Scale {
    /// From zero up to this.
    Linear(f64),
    /// Between these powers of ten, so that a spike does not flatten the median.
    Logarithmic(i32, i32),
}

impl Scale {
    /// Its top and its middle are round numbers.
    pub fn linear(_: f64, highest: f64) -> Self {
        let decade = 10_f64.powf(highest.max(10.0).log10().floor());
        let steps = [1.0, 1.2, 1.6, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0].map(|step| step * decade);
        Self::Linear(steps.into_iter().find(|top| *top >= highest).unwrap_or(10.0 * decade))
    }

    /// It spans an even number of decades, so that its middle is round.
    pub fn logarithmic(lowest: f64, highest: f64) -> Self {
        let top = highest.max(1000.0).log10().ceil() as i32;
        let bottom = (lowest.max(1.0).log10().floor() as i32).min(top - 2);
        let spare = (top - bottom) % 2;
        if bottom > 0 {
            Self::Logarithmic(bottom - spare, top)
        } else {
            Self::Logarithmic(0, top + spare)
        }
    }

    /// The values at the top, the middle and the bottom.
    fn marks(self) -> [f64; 3] {
        match self {
            Self::Linear(top) => [top, top / 2.0, 0.0],
            Self::Logarithmic(bottom, top) => {
                [top, top.midpoint(bottom), bottom].map(|it| 10_f64.powi(it))
            }
        }
    }

    /// How far up a value is.
    fn share(self, value: f64) -> f64 {
        match self {
            Self::Linear(top) => value / top,
            Self::Logarithmic(bottom, top) => {
                (value.max(1.0).log10() - f64::from(bottom)) / f64::from(top - bottom)
            }
        }
    }
}

#[test]
fn a_scale_holds_its_values_and_its_marks_are_evenly_spaced() {
    for (lowest, highest) in [(0.0, 0.0), (0.0, 12_345.0), (53.0, 78.0), (900.0, 160_000.0)] {
        for scale in [Scale::linear(lowest, highest), Scale::logarithmic(lowest, highest)] {
            assert!(scale.share(lowest) >= 0.0 && scale.share(highest) <= 1.0);
            assert_eq!(scale.marks().map(|mark| scale.share(mark)), [1.0, 0.5, 0.0]);
        }
    }
}
