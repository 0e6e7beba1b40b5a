//! Line drawings on a grid of 24.

use maud::{Markup, Render, html};

#[derive(Clone, Copy)]
pub enum Icon {
    Logo,
    Projects,
    Fleet,
    Discovery,
    Team,
    Installation,
    Account,
    Theme,
    Application,
    Service,
    Database,
}

impl Icon {
    pub fn path(self) -> &'static str {
        match self {
            Self::Logo => "M12 3 4 7.5v9L12 21l8-4.5v-9zM12 12V3m0 9-8 4.5m8-4.5 8 4.5",
            Self::Projects => "M4 4h7v7H4zm9 0h7v7h-7zM4 13h7v7H4zm9 0h7v7h-7z",
            Self::Fleet => "M4 5h16v6H4zm0 8h16v6H4zM8 8h.01M8 16h.01",
            Self::Discovery => "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14m5 12 4.5 4.5",
            Self::Team => {
                "M9 5a3 3 0 1 0 0 6 3 3 0 0 0 0-6M3 19c0-6 12-6 12 0m1-14a3 3 0 0 1 0 6m2 4c2 .7 3 2 3 4"
            }
            Self::Installation => {
                "M4 7h9m4 0h3M4 17h3m4 0h9M15 5a2 2 0 1 0 0 4 2 2 0 0 0 0-4M9 15a2 2 0 1 0 0 4 2 2 0 0 0 0-4"
            }
            Self::Account => "M12 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8M5 20c0-7 14-7 14 0",
            Self::Theme => "M12 4a8 8 0 1 0 0 16 8 8 0 0 0 0-16v16m0-12h6.5M12 12h8m-8 4h6.5",
            Self::Application => "M4 5h16v14H4zm0 4h16",
            Self::Service => "m12 4 8 4-8 4-8-4zm-8 8 8 4 8-4M4 16l8 4 8-4",
            Self::Database => "M5 7c0-4 14-4 14 0S5 11 5 7v10c0 4 14 4 14 0V7M5 12c0 4 14 4 14 0",
        }
    }
}

impl Render for Icon {
    fn render(&self) -> Markup {
        html! { svg.icon viewBox="0 0 24 24" aria-hidden="true" { path d=(self.path()) {} } }
    }
}
