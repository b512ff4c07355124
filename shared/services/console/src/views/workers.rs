//! The workers page.

use crate::{
    components::{render_badge, render_empty_state, render_gauge, render_table},
    context::RequestContext,
    format::{format_relative_time, format_rounded_duration, render_message},
    layout::{Page, PageResult, RefreshInterval},
};
use maud::{Html, html};
use spyhop_api_types::{EmptyRequest, WorkerGroup};

pub async fn list_workers(context: RequestContext) -> PageResult {
    let groups = context.api.list_worker_groups(EmptyRequest {}).await?.items;
    let body = html! {
        .heading { h1 { "Workers" } }
        .stack {
            @for worker_group in &groups { (render_worker_group(worker_group)) }
            @if groups.is_empty() { section.card { (render_empty_state("No worker groups", "`spyhop deploy` makes the groups of a stack.")) } }
        }
    };
    Ok(Page::new("Workers", body).with_refresh(RefreshInterval::Slow))
}

fn render_worker_group(group: &WorkerGroup) -> Html {
    let render_usage =
        |fraction: f32| render_gauge(fraction.into(), 1.0, &format!("{:.0}%", fraction * 100.0));
    let rows = html! {
        @for worker in &group.workers {
            tr {
                td.wide { strong { (worker.name) } " " span.quiet { (worker.version) } }
                td { (render_badge(&worker.state)) }
                td { (render_gauge(worker.running.into(), worker.capacity.into(), &format!("{} of {}", worker.running, worker.capacity))) }
                td { (render_usage(worker.cpu)) }
                td { (render_usage(worker.memory)) }
                td.quiet { (format_relative_time(worker.started_at)) }
                td.quiet { (format_relative_time(worker.seen_at)) }
            }
        }
    };
    html! {
        section.card {
            header {
                .title { h2 { (group.name) } span.tag { (group.runtime) } }
                @if let Some(seconds) = group.max_seconds { span.quiet { "Tasks of up to " (format_rounded_duration(seconds as f64)) } }
            }
            @if !group.workers.is_empty() { (render_table(&["Worker", "State", "Tasks", "CPU", "Memory", "Started", "Seen"], rows)) }
            @else if group.runtime == "machines" {
                (render_empty_state("No worker is connected", &format!("This group's tasks wait until `spyhop worker --group {}` runs somewhere.", group.name)))
            } @else if group.runtime == "embedded" { p.inset.quiet { (render_message("`spyhop dev` runs the tasks of every group itself.")) } }
            @else { p.inset.quiet { "Workers start when there is work, so there are none to list." } }
        }
    }
}
