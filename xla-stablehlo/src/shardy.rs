//! Shardy's attributes, which mean nothing on one device. So one that is malformed is an error only when it is used.

use std::sync::Arc;

use xla_hlo::interchange::{SdyAxis, SdyMesh, SdySharding, SdyText};

use crate::attribute::Attribute;

/// An attribute of the dialect `sdy`, or a part of one.
#[derive(Clone, Debug)]
pub(crate) enum Shardy {
    /// From text, still to be read.
    Text(Arc<str>),
    Mesh(SdyMesh),
    Axes(Arc<[SdyAxis]>),
    /// Its axes, and whether it is open.
    Dimension(Arc<[SdyAxis]>, bool),
    Sharding(Arc<SdySharding>),
}

type Result<T> = std::result::Result<T, String>;

fn unreadable<T>(what: &str) -> Result<T> {
    Err(format!("a Shardy attribute is not {what} that can be read"))
}

impl Shardy {
    pub fn mesh(attribute: &Attribute) -> Result<SdyMesh> {
        match attribute {
            Attribute::Shardy(Self::Text(text)) => SdyText(text).mesh(),
            Attribute::Shardy(Self::Mesh(mesh)) => Ok(mesh.clone()),
            _ => unreadable("a mesh"),
        }
    }

    pub fn axes(attribute: &Attribute) -> Result<Arc<[SdyAxis]>> {
        match attribute {
            Attribute::Shardy(Self::Text(text)) => SdyText(text).axes().map(Into::into),
            Attribute::Shardy(Self::Axes(axes)) => Ok(Arc::clone(axes)),
            _ => unreadable("a list of axes"),
        }
    }

    /// One sharding, or one for each value.
    pub fn shardings(attribute: &Attribute) -> Result<Vec<SdySharding>> {
        let one = |attribute: &Attribute| match attribute {
            Attribute::Shardy(Self::Sharding(sharding)) => Ok(SdySharding::clone(sharding)),
            _ => unreadable("a sharding"),
        };
        match attribute {
            Attribute::Shardy(Self::Text(text)) => SdyText(text).shardings(),
            _ => attribute
                .as_list()
                .unwrap_or(std::slice::from_ref(attribute))
                .iter()
                .map(one)
                .collect(),
        }
    }
}
