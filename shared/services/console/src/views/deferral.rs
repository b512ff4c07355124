//! Renders an attempt's external job and its wait.

use crate::components::render_property;
use chrono::Utc;
use maud::{Html, html};
use spyhop_api_types::{Attempt, ExternalJob, TaskStatus};
use spyhop_workflow_model::params::as_text;

/// Renders `job`, as a link if it has an `https` URL.
pub fn render_job(job: &ExternalJob) -> Html {
    html! {
        @match job.url.as_ref().filter(|url| url.starts_with("https://")) {
            Some(url) => { a.job href=(url) target="_blank" rel="noopener noreferrer" { (job.to_string()) } }
            None => { span.job { (job.to_string()) } }
        }
    }
}

/// Renders the task's job and wait on one line. `None` if it has neither.
pub fn render_summary(task: &TaskStatus) -> Option<Html> {
    (task.job.is_some() || task.wait.is_some()).then(|| {
        html! {
            @if let Some(job) = &task.job { (render_job(job)) @if task.wait.is_some() { " · " } }
            @if let Some(wait) = &task.wait { (wait.describe(Utc::now())) }
        }
    })
}

pub fn render_properties(attempt: &Attempt) -> Html {
    html! {
        @if attempt.job.is_some() || attempt.wait.is_some() {
            dl #deferral.facts.inset aria-label="Job and wait" {
                @if let Some(job) = &attempt.job { (render_property("Job", render_job(job))) }
                @if let Some(wait) = &attempt.wait {
                    (render_property("Wait", wait.describe(Utc::now())))
                    @if let Some(until) = &wait.until { (render_property("Until", html! { code { (until) } })) }
                    @for (name, value) in &wait.last_outputs { (render_property(&format!("Last {name}"), html! { code.param { (as_text(value)) } })) }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_escaped_and_only_an_https_url_is_linked() {
        let render = |url: &str| {
            let job = ExternalJob {
                label: "job".into(),
                id: "<b>".into(),
                url: Some(url.into()),
                ..Default::default()
            };
            render_job(&job).into_string()
        };
        assert_eq!(render("javascript:alert(1)"), r#"<span class="job">job &lt;b&gt;</span>"#);
        assert_eq!(
            render("https://jobs.example/?a=1&b=2"),
            r#"<a class="job" href="https://jobs.example/?a=1&amp;b=2" target="_blank" rel="noopener noreferrer">job &lt;b&gt;</a>"#
        );
    }
}
