//! What surrounds every page, the pages of errors, and the pieces that pages are laid out with.

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, Render, html};
use tracing::error;

use super::visit::Visit;
use super::{assets, figures, login};
use crate::access::{Forbidden, Unidentified};
use crate::queries::BadRequest;
use crate::text::format::harmless;

/// The entry of the menu that a page belongs under.
#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    None,
    Jobs,
    Projects,
    Statements,
    Cluster,
}

pub struct Page {
    title: String,
    section: Section,
    body: Markup,
}

/// Status 404. The visitor may read it.
#[derive(Debug)]
pub struct NotFound(pub String);

impl std::fmt::Display for NotFound {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for NotFound {}

impl Page {
    pub fn new(title: &str, section: Section, body: Markup) -> Self {
        Self { title: harmless(title), section, body }
    }

    pub fn into_response(self, visit: &Visit) -> Response {
        let asset = |name| assets::url(visit, name);
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta name="color-scheme" content="light dark";
                    title { (self.title) " · joulebook" }
                    link rel="icon" href=(asset("icon.svg"));
                    link rel="stylesheet" href=(asset("uPlot.min.css"));
                    link rel="stylesheet" href=(asset("pages.css"));
                    script defer src=(asset("uPlot.iife.min.js")) {}
                    script defer src=(asset("pages.js")) {}
                }
                body {
                    header {
                        a.skip href="#content" { "Skip to the content" }
                        @if let Some(notice) = &visit.pages.config.api.notice { p.banner { (notice) } }
                        div.bar {
                            a.brand href=(visit.link("/", &[])) {
                                img src=(asset("icon.svg")) alt="" width="26" height="26";
                                "joulebook"
                            }
                            @if visit.is_known() { (menu(visit, self.section)) }
                        }
                    }
                    main #content { (self.body) }
                    @if !matches!(self.section, Section::None | Section::Statements) {
                        footer {
                            (figures::legend())
                            p {
                                "Energy includes the building's overhead (PUE), unless it is called IT energy. "
                                "Times are in " (visit.zone().iana_name().unwrap_or("the server's zone")) "."
                            }
                        }
                    }
                }
            }
        };
        Html(page.into_string()).into_response()
    }
}

fn menu(visit: &Visit, current: Section) -> Markup {
    let entries = [
        (Section::Jobs, "/", "My jobs"),
        (Section::Projects, "/projects", "Projects"),
        (Section::Statements, "/statements", "Statements"),
        (Section::Cluster, "/cluster", "Cluster"),
    ];
    let is_open = |section| section != Section::Cluster || visit.viewer.is_admin();
    html! {
        nav.menu aria-label="Main" {
            @for (section, path, words) in entries.into_iter().filter(|it| is_open(it.0)) {
                a href=(visit.onward(path, &[])) aria-current=[(section == current).then_some("page")] { (words) }
            }
        }
        form.find role="search" action=(visit.link("/job", &[])) {
            input type="search" name="id" placeholder="Go to job id" aria-label="Go to job id" required;
        }
        div.account {
            span.user { (name(visit.viewer.name())) }
            @if visit.viewer.is_admin() { span.badge { "admin" } }
            @if visit.can_sign_out {
                form method="post" action=(visit.link("/logout", &[])) { button.plain { "Sign out" } }
            }
        }
    }
}

/// The visitor reads only words that were written for them. Other causes go to the log.
pub fn failure(visit: &Visit, cause: &anyhow::Error) -> Response {
    if let Some(Unidentified(trouble)) = cause.downcast_ref() {
        let page = Page::new("Sign in", Section::None, login::welcome(visit, trouble));
        (StatusCode::UNAUTHORIZED, page.into_response(visit)).into_response()
    } else if let Some(BadRequest(words)) = cause.downcast_ref() {
        refusal(visit, StatusCode::BAD_REQUEST, words)
    } else if let Some(Forbidden(words)) = cause.downcast_ref() {
        refusal(visit, StatusCode::FORBIDDEN, words)
    } else if let Some(NotFound(words)) = cause.downcast_ref() {
        refusal(visit, StatusCode::NOT_FOUND, words)
    } else {
        error!("cannot show the page {:?}: {cause:#}", visit.path);
        let words =
            "Try again. If that does not help, tell the operators: their log has the cause.";
        refusal(visit, StatusCode::INTERNAL_SERVER_ERROR, words)
    }
}

pub fn refusal(visit: &Visit, status: StatusCode, words: &str) -> Response {
    let title = match status {
        StatusCode::FORBIDDEN => "This is not open to you",
        StatusCode::NOT_FOUND => "Not found",
        StatusCode::TOO_MANY_REQUESTS => "Too many requests",
        StatusCode::INTERNAL_SERVER_ERROR => "Something went wrong",
        _ => "This cannot be shown",
    };
    let body = html! {
        section.card.notice {
            h1 { (title) }
            p.sentence { (name(words)) }
            p.actions {
                a.button.primary href=(visit.link("/", &[])) { "Go to my jobs" }
                @if status == StatusCode::BAD_REQUEST && visit.path != "/" {
                    a.button href=(visit.link(&visit.path, &[])) { "Start this page afresh" }
                }
            }
        }
    };
    (status, Page::new(title, Section::None, body).into_response(visit)).into_response()
}

/// Users' text, which cannot turn the direction of what surrounds it.
pub fn name(text: &str) -> Markup {
    html! { bdi { (harmless(text)) } }
}

/// A page's title, a line about it, and what stands beside them.
pub fn heading(title: impl Render, about: impl Render, beside: Markup) -> Markup {
    html! { div.heading { div { h1 { (title) } p.about { (about) } } (beside) } }
}

pub fn card(title: &str, body: Markup) -> Markup {
    html! { section.card { h2 { (title) } (body) } }
}

/// `next` says what to do.
pub fn empty(title: &str, next: impl Render) -> Markup {
    html! { div.empty { p { strong { (title) } } p { (next) } } }
}

/// Pairs of a term and its value. An empty value is left out.
pub fn facts<'a>(pairs: impl IntoIterator<Item = (&'a str, Markup)>) -> Markup {
    let is_empty = |value: &Markup| value.0.is_empty() || value.0 == name("").0;
    html! {
        dl.facts {
            @for (term, value) in pairs.into_iter().filter(|(_, value)| !is_empty(value)) {
                div { dt { (name(term)) } dd { (value) } }
            }
        }
    }
}

/// A field that chooses one of `options` for the `parameter`, or all.
pub fn choice(visit: &Visit, label: &str, parameter: &str, options: &[impl AsRef<str>]) -> Markup {
    let chosen = visit.get(parameter);
    let mut options: Vec<_> = options.iter().map(AsRef::as_ref).chain(chosen).collect();
    options.sort_unstable();
    options.dedup();
    html! {
        label {
            span { (label) }
            select name=(parameter) {
                option value="" { "All" }
                @for option in options.into_iter().filter(|option| !option.is_empty()) {
                    option value=(option) selected[chosen == Some(option)] { (harmless(option)) }
                }
            }
        }
    }
}
