//! Writes and reads a protobuf enum field by the name of its value.

use std::marker::PhantomData;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::v1::{Class, HostStage, MachineState, RolloutState, Verdict};

macro_rules! with_name {
    ($($kind:ty),*) => {$(
        impl $kind {
            /// As JSON spells it.
            pub fn name(self) -> String {
                spelling(self)
            }
        }
    )*};
}

with_name!(Class, HostStage, MachineState, RolloutState, Verdict);

fn spelling(value: impl Serialize) -> String {
    serde_json::to_value(value).and_then(serde_json::from_value).unwrap_or_default()
}

pub struct Named<E>(PhantomData<E>);

impl<E> Named<E> {
    /// A number that only a newer peer knows is written as the enum's default.
    pub fn serialize<S: Serializer>(number: &i32, serializer: S) -> Result<S::Ok, S::Error>
    where
        E: TryFrom<i32> + Default + Serialize,
    {
        E::try_from(*number).unwrap_or_default().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i32, D::Error>
    where
        E: Into<i32> + Deserialize<'de>,
    {
        E::deserialize(deserializer).map(Into::into)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::v1::{Action, Change, Class};

    #[test]
    fn json_has_names_for_enums_and_null_for_unset() {
        let change = Change {
            class: Class::RebootRequired.into(),
            action: Action::Add.into(),
            ..Change::default()
        };
        let json = serde_json::to_value(&change).unwrap();
        assert_eq!(json["class"], "reboot-required");
        assert_eq!(json.get("before"), Some(&json!(null)));
        let sparse = json!({"class": "reboot-required", "action": "add"});
        assert_eq!(serde_json::from_value::<Change>(sparse).unwrap(), change);
    }
}
