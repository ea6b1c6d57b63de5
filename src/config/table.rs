//! Makes all that is written for each setting out of one entry.

/// Defines `Config`, `Settings` and `NAMES`. An entry is the field of `Settings` with its default,
/// the variable with the functions that read and show its text, and the method of `Config`.
macro_rules! settings {
    ($(
        $(#[$field_doc:meta])*
        $field:ident: $type:ty = $default:expr, $name:literal, $read:expr, $show:expr;
        $(#[$method_doc:meta])*
        fn($argument:ident: $given:ty) => $value:expr;
    )*) => {
        const NAMES: &[&str] = &[$($name),*];

        /// Options for start-up. Each that is left unset comes from its `ONESIDED_*` variable.
        ///
        /// ```
        /// use std::time::Duration;
        /// use onesided::{Config, WaitMode};
        ///
        /// let config = Config::new().wait(WaitMode::Block).timeout(Duration::from_secs(30));
        /// ```
        #[derive(Clone, Debug, Default)]
        pub struct Config {
            $($field: Option<$type>,)*
            refusal: Option<crate::Error>,
        }

        impl Config {
            $(
                $(#[$method_doc])*
                #[doc = concat!("(`ONESIDED_", $name, "`)")]
                #[must_use]
                pub fn $field(self, $argument: $given) -> Self {
                    Self { $field: Some($value), ..self }
                }
            )*

            /// `None` if there is no such setting.
            fn read(&mut self, name: &str, text: &str) -> Option<Result<()>> {
                match name {
                    $($name => Some($read(text).map(|value| self.$field = Some(value))),)*
                    _ => None,
                }
            }

            /// Fills in what is unset, from `other` and then the defaults.
            fn or(self, other: Self) -> Settings {
                Settings { $($field: self.$field.or(other.$field).unwrap_or($default),)* }
            }
        }

        /// The settings in force. They display as one `NAME=value` per line.
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Settings {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl std::fmt::Display for Settings {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&[$(format!("{PREFIX}{}={}", $name, $show(&self.$field))),*].join("\n"))
            }
        }
    };
}
pub(super) use settings;
