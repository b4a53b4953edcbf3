//! The HTML page. `maud` escapes every value, so a file's name stays text.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::plots::{BINS, Plots, SHORTEST};
use super::text::{bytes, count, seconds};
use super::{Printable, Report};
use crate::summary::Row;
use crate::{Class, File, Job, Medium};

const WIDTH: f64 = 960.0;
/// The room around a plot, for its labels.
const LEFT: f64 = 70.0;
const RIGHT: f64 = 24.0;
const TOP: f64 = 22.0;
const BOTTOM: f64 = 26.0;
const LINE: f64 = 17.0;
const PATTERNS: usize = 60;

pub(super) fn page(report: &Report) -> Markup {
    let Report { job, summary, plots } = report;
    let table = |name, rows: &[Row]| {
        let cells = report.table(name, rows);
        html! { .scroll { table.named[name.is_some()] {
            thead { tr { @for title in &cells[0] { th { (title) } } } }
            tbody { @for (row, cells) in rows.iter().zip(&cells[1..]) {
                tr class=(row.class) { @for cell in cells { td { (cell) } } }
            } }
        } } }
    };
    let patterns = &summary.by_pattern[..summary.by_pattern.len().min(PATTERNS)];
    html! { (DOCTYPE) html lang="en" {
        head {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width";
            meta http-equiv="Content-Security-Policy"
                content="default-src 'none'; style-src 'unsafe-inline'";
            title { "Files written by " (job.program) }
            style { (PreEscaped(include_str!("page.css"))) }
        }
        body {
            h1 { "Files written by " (job.program) }
            p { (report.headline()) ". It ended with code " (job.exit_code) "." }
            (table(None, &summary.classes))
            h2 { "Timeline" }
            p.legend { @for class in Class::ALL { span class=(class) { (class) } } }
            @for medium in [Medium::Disk, Medium::Memory] { (timeline(job, plots, medium)) }
            h3 { "The largest files, from birth to death" }
            (lives(job, plots))
            h2 { "Size against lifetime" }
            p { "A larger dot holds more files. Rings are still alive, at their age at the end." }
            (dots(plots))
            @if report.has_phases() { h2 { "By phase" } (table(Some("phase"), &summary.by_phase)) }
            h2 { "By name" }
            (table(Some("path"), patterns))
            h2 { "Not seen" }
            ul { @for it in &job.unseen { li { (it) } } }
        }
    } }
}

/// A plot's area, in which places are given as shares from the lower left corner.
struct Frame {
    height: f64,
}

impl Frame {
    fn x(&self, share: f64) -> f64 {
        tenths(LEFT + share * (WIDTH - LEFT - RIGHT))
    }

    fn y(&self, share: f64) -> f64 {
        tenths(TOP + (1.0 - share) * self.height)
    }

    fn draw(&self, title: &str, ticks: [Vec<(f64, String)>; 2], content: Markup) -> Markup {
        let view = format!("0 0 {WIDTH} {}", TOP + self.height + BOTTOM);
        html! { svg viewBox=(view) role="img" aria-label=(title) {
            @for (at, label) in &ticks[0] {
                line.grid x1=(self.x(*at)) x2=(self.x(*at)) y1=(self.y(0.0)) y2=(self.y(1.0)) {}
                text text-anchor="middle" x=(self.x(*at)) y=(self.y(0.0) + LINE) { (label) }
            }
            @for (at, label) in &ticks[1] {
                line.grid x1=(self.x(0.0)) x2=(self.x(1.0)) y1=(self.y(*at)) y2=(self.y(*at)) {}
                text text-anchor="end" x=(LEFT - 6.0) y=(self.y(*at) + 4.0) { (label) }
            }
            (content)
        } }
    }

    /// Those that there is room to name.
    fn phases(&self, job: &Job) -> Markup {
        let ends = job.phases.iter().skip(1).map(|it| it.start).chain([job.duration]);
        let shown =
            job.phases.iter().zip(ends).filter(|(it, end)| end - it.start > job.duration / 200.0);
        html! { @for (phase, end) in shown.filter(|_| job.phases.len() > 1) {
            @let x = self.x(phase.start / job.duration);
            @let letters = ((self.x(end / job.duration) - x) / 7.0) as usize;
            line.phase x1=(x) x2=(x) y1=(self.y(0.0)) y2="4" {}
            text x=(x + 4.0) y="14" { (phase.name.chars().take(letters).collect::<String>()) }
        } }
    }
}

fn tenths(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}

/// Round values from zero up to `most`.
fn even_ticks(most: f64, label: impl Fn(f64) -> String) -> Vec<(f64, String)> {
    let unit = 10f64.powf((most / 7.0).log10().floor());
    let step = [1.0, 2.0, 5.0].map(|it| it * unit).into_iter().find(|it| most / it <= 7.0);
    let values = (0..=7).map(|it| f64::from(it) * step.unwrap_or(10.0 * unit));
    values.filter(|&it| it <= most).map(|it| (it / most, label(it))).collect()
}

fn timeline(job: &Job, plots: &Plots, medium: Medium) -> Markup {
    let (frame, stacked) = (Frame { height: 170.0 }, plots.stacked(medium));
    let most = stacked.iter().flat_map(|it| &it.1).fold(0.0, |a, &b| f64::max(a, b)) * 1.05;
    let outline = |heights: &[f64]| {
        let step = |(bin, height): (usize, &f64)| {
            format!("V{}H{}", frame.y(height / most), frame.x((bin + 1) as f64 / BINS as f64))
        };
        let steps: String = heights.iter().enumerate().map(step).collect();
        format!("M{LEFT} {bottom}{steps}V{bottom}Z", bottom = frame.y(0.0))
    };
    let title =
        format!("Live bytes {}", if medium == Medium::Disk { "on disk" } else { "in memory" });
    html! { @if most >= 1.0 {
        h3 { (title) }
        @let ticks = [even_ticks(job.duration, seconds), even_ticks(most, |it| bytes(it as u64))];
        (frame.draw(&title, ticks, html! {
            @for (class, heights) in stacked.iter().rev() { path class=(class) d=(outline(heights)) {} }
            (frame.phases(job))
        }))
    } }
}

fn describe(file: &File) -> String {
    let life = file.lifetime().map_or("still alive".into(), |it| format!("lived {}", seconds(it)));
    format!("{} ({}, {life})", Printable(&file.path), bytes(file.size))
}

fn lives(job: &Job, plots: &Plots) -> Markup {
    let mut files: Vec<_> = plots.largest.iter().collect();
    files.sort_by(|a, b| a.1.born.total_cmp(&b.1.born));
    let frame = Frame { height: LINE * files.len() as f64 };
    let bars = html! {
        @for (line, (class, file)) in files.iter().enumerate() {
            @let [from, to] = [file.born, file.died.unwrap_or(job.duration)].map(|it| frame.x(it / job.duration));
            @let (y, is_late) = (TOP + LINE * line as f64, from > WIDTH / 2.0);
            @let label = describe(file);
            @let cut = label.char_indices().nth_back(72).map_or(0, |it| it.0);
            rect.life.(class) x=(from) y=(y + 1.0) width=((to - from).max(1.5)) height=(LINE - 2.0) {
                title { (label) }
            }
            text.name x=(from + if is_late { -4.0 } else { 4.0 }) y=(y + LINE - 5.0)
                text-anchor=[is_late.then_some("end")] { @if cut > 0 { "…" } (label[cut..]) }
        }
        (frame.phases(job))
    };
    frame.draw("The largest files", [even_ticks(job.duration, seconds), Vec::new()], bars)
}

fn dots(plots: &Plots) -> Markup {
    let frame = Frame { height: 340.0 };
    let largest = plots.dots.values().map(|it| plots.decades(&it.1)[1]).fold(3.0, f64::max);
    let ranges = [(SHORTEST.log10(), plots.duration.log10().max(0.0)), (0.0, largest)];
    let share = |axis: usize, decade: f64| {
        let (low, high) = (ranges[axis].0 - 0.3, ranges[axis].1 + 0.3);
        (decade - low) / (high - low)
    };
    let ticks = [0, 1].map(|axis| {
        let label = |it: f64| if axis == 0 { seconds(it) } else { bytes(it as u64) };
        let decades = ranges[axis].0.round() as i32..=(ranges[axis].1 + 0.3).floor() as i32;
        decades.map(|it| (share(axis, it.into()), label(10f64.powi(it)))).collect()
    });
    let dots = html! { @for (&(class, is_alive, _), (files, first)) in &plots.dots {
        @let [age, size] = plots.decades(first);
        circle.(class).alive[is_alive] cx=(frame.x(share(0, age))) cy=(frame.y(share(1, size)))
            r=(tenths(3.0 + 1.5 * (*files as f64).log10())) {
            title { (describe(first)) @if *files > 1 { " and " (count(files - 1)) " more like it" } }
        }
    } };
    frame.draw("Size against lifetime", ticks, dots)
}
