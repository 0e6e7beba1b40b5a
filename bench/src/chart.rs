//! The report as SVG: for each target, our bar above the one it is compared with, on their own scale.

use std::fmt::Write;

use crate::report::{Report, Row, Verdict};

const WIDTH: usize = 900;
const PANEL_HEIGHT: usize = 70;
const BAR_START: f64 = 210.0;
const BAR_LENGTH: f64 = 560.0;

pub fn draw(report: &Report) -> String {
    let rows: Vec<_> = report.rows.iter().filter(|row| row.verdict != Verdict::NoTarget).collect();
    let height = rows.len() * PANEL_HEIGHT + 60;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {height}' font-family='sans-serif' \
         font-size='12' fill='#222'>\n<rect width='100%' height='100%' fill='#fff'/>\n"
    );
    for (index, row) in rows.into_iter().enumerate() {
        let _ =
            writeln!(svg, "<g transform='translate(0 {})'>\n{}</g>", index * PANEL_HEIGHT + 8, panel(row));
    }
    for (y, note) in [(height - 32, "A black line marks the target."), (height - 14, &report.caption())] {
        let _ = writeln!(svg, "<text x='12' y='{y}' font-size='10' fill='#555'>{}</text>", escape(note));
    }
    svg + "</svg>\n"
}

fn panel(Row { check, limit, verdict, .. }: &Row) -> String {
    let colour = if *verdict == Verdict::Missed { "#c2410c" } else { "#1d4ed8" };
    let mut bars = vec![("coolmesh", Some(check.measured), colour)];
    if let Some((to, measured)) = check.target.reference() {
        bars.push((to, measured, "#9ca3af"));
    }
    let most = bars.iter().filter_map(|bar| bar.1).chain(*limit).fold(f64::MIN_POSITIVE, f64::max);
    let length = |value: f64| value / most * BAR_LENGTH;

    let mut svg = format!(
        "<text x='12' y='14'><tspan font-weight='bold'>{}</tspan>: {} ({})</text>\n",
        escape(&check.work),
        check.describe_target(),
        verdict.name()
    );
    for (y, (name, value, colour)) in (22..).step_by(18).zip(&bars) {
        let (width, baseline) = (value.map_or(0.0, length), y + 11);
        let amount = value.map_or("absent".into(), |value| check.amount(value));
        let _ = writeln!(
            svg,
            "<text x='{}' y='{baseline}' text-anchor='end'>{name}</text>\
             <rect x='{BAR_START}' y='{y}' width='{width:.1}' height='14' fill='{colour}'/>\
             <text x='{}' y='{baseline}'>{amount}</text>",
            BAR_START - 8.0,
            BAR_START + BAR_LENGTH + 10.0,
        );
    }
    if let Some(limit) = limit {
        let (x, height) = (BAR_START + length(*limit), bars.len() * 18);
        let _ = writeln!(svg, "<path d='M{x:.1} 20v{height}' stroke='#000' stroke-width='2'/>");
    }
    svg
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::tests::example;

    #[test]
    fn bars_are_to_scale_and_text_stays_text() {
        let report = example(None);
        let eighth = panel(&report.rows[0]);
        for part in ["width='70.0'", "width='560.0'", "M280.0 ", "(met)"] {
            assert!(eighth.contains(part), "{part} in {eighth}");
        }
        let svg = draw(&report);
        assert!(svg.contains("A &lt;machine>") && svg.contains(">absent<") && !svg.contains("NaN"), "{svg}");
    }
}
