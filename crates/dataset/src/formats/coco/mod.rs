//! COCO's JSON: one row for each image, in the order of their ids, as torchvision has them.

mod json;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use arrow_array::builder::{
    BooleanBuilder, FixedSizeListBuilder, Float32Builder, Float64Builder, Int64Builder,
    LargeStringBuilder, ListBuilder, UInt32Builder,
};
use arrow_array::{ArrayRef, Float64Array, Int64Array};
use json::{Annotation, Image, Segmentation};

use super::labels::MOST_CLASSES;
use super::named::{Named, clean_path};
use super::{Build, count_and_example, read_text};
use crate::error::{Outcome, refuse};
use crate::index::{BATCH_ROWS, Rows};
use crate::{Format, MASK_POLYGONS, MASK_RUNS, Meta};

/// What torchvision calls the ids that have no category.
pub const NO_CATEGORY: &str = "N/A";

type Entry = (Image, Vec<Annotation>);

pub(super) fn build(build: &mut Build) -> Outcome<Meta> {
    let (found, stop) = (build.found, build.stop);
    let files = build.about_each(&found.files, |file| {
        read_text(file, stop, |text| match serde_json::from_str::<json::File>(text) {
            Ok(file) => Ok(file),
            Err(error) => {
                refuse!("it is not COCO's JSON of images, annotations and categories: {error}")
            }
        })
    })?;
    let (mut entries, mut categories, mut strays) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    for file in files {
        add_file(file, &mut entries, &mut categories, &mut strays)?;
    }
    let entries: Vec<Entry> = entries.into_values().collect();
    let annotations = || entries.iter().flat_map(|entry| &entry.1);
    let has_captions = annotations().any(|it| it.caption.is_some());
    let has_boxes = !has_captions || annotations().any(|it| it.is_object());
    for id in annotations().filter_map(|it| it.category_id) {
        categories.entry(id).or_insert_with(|| id.to_string());
    }

    let paths: Vec<_> = entries.iter().map(|entry| clean_path(&entry.0.file_name)).collect();
    let describer = &found.files[0].location;
    let stem = describer.path().file_stem().unwrap_or_default().to_string_lossy();
    let split = stem.rsplit('_').next().unwrap_or_default();
    let mut nearby = ["images", "data", "..", "../images"].map(String::from).to_vec();
    nearby.extend(["", "../", "../images/"].map(|above| format!("{above}{split}")));
    let named = Named::find(build, describer, &paths, &nearby)?;
    let mut rows = Rows::new(&["image"]);
    for (first, chunk) in (0..).step_by(BATCH_ROWS).zip(entries.chunks(BATCH_ROWS)) {
        (first..first + chunk.len())
            .for_each(|number| named.push(number, &paths[number], &mut rows));
        let mut columns = image_columns(chunk);
        if has_boxes {
            columns.extend(object_columns(chunk, &categories)?);
        }
        if has_captions {
            let mut captions = ListBuilder::new(LargeStringBuilder::new());
            for (_, annotations) in chunk {
                captions.append_value(
                    annotations.iter().filter_map(|it| it.caption.as_ref()).map(Some),
                );
            }
            columns.push(("captions", Arc::new(captions.finish())));
        }
        build
            .writer
            .add_rows(rows.finish(columns.into_iter().map(|(name, it)| (name.into(), it))))?;
    }

    let strays = count_and_example(
        "annotations of images that it does not list are left out",
        strays.iter(),
    );
    let largest = categories.keys().last().copied().filter(|&id| id < MOST_CLASSES).unwrap_or(-1);
    let own: Vec<String> =
        (0..=largest).map(|id| categories.get(&id).map_or(NO_CATEGORY, |it| it).into()).collect();
    let agrees =
        |given: &[String], (&id, name): (&i64, &String)| given.get(id as usize) == Some(name);
    if let Some((id, name)) =
        categories.iter().find(|&it| build.classes.is_some_and(|given| !agrees(given, it)))
    {
        refuse!(
            "its category {id} is {name:?}, unlike in the classes given; COCO's ids are never changed"
        );
    }
    Ok(Meta {
        has_boxes,
        names_files: true,
        classes: build.classes.map_or(own, Into::into),
        natural: vec!["image".into(), if has_boxes { "target" } else { "captions" }.into()],
        warnings: named.warning.into_iter().chain(strays).collect(),
        ..Meta::images(Format::Coco, None)
    })
}

/// Files may describe the same images, as those of instances and of captions do.
fn add_file(
    file: json::File,
    entries: &mut BTreeMap<i64, Entry>,
    categories: &mut BTreeMap<i64, String>,
    strays: &mut Vec<String>,
) -> Outcome<()> {
    for category in file.categories {
        let known = categories.entry(category.id).or_insert(category.name.clone());
        if *known != category.name {
            refuse!("category {} is both {known:?} and {:?}", category.id, category.name);
        }
    }
    for image in file.images {
        if let Some((known, _)) =
            entries.get(&image.id).filter(|it| it.0.file_name != image.file_name)
        {
            refuse!("image {} is both {} and {}", image.id, known.file_name, image.file_name);
        }
        entries.entry(image.id).or_insert((image, Vec::new()));
    }
    let has_objects = |entry: &Entry| entry.1.iter().any(|it| it.is_object());
    let described: HashSet<i64> =
        entries.values().filter(|it| has_objects(it)).map(|it| it.0.id).collect();
    for annotation in file.annotations {
        if annotation.is_object() && described.contains(&annotation.image_id) {
            refuse!(
                "two files have objects for image {}, which would count twice",
                annotation.image_id
            );
        }
        match entries.get_mut(&annotation.image_id) {
            Some(entry) => entry.1.push(annotation),
            None => strays.push(format!("of image {}", annotation.image_id)),
        }
    }
    Ok(())
}

fn image_columns(chunk: &[Entry]) -> Vec<(&'static str, ArrayRef)> {
    let side = |side: fn(&Image) -> Option<f64>| -> ArrayRef {
        let sides: Float64Array =
            chunk.iter().map(|it| side(&it.0).filter(|&it| it >= 1.0)).collect();
        Arc::new(sides.unary::<_, arrow_array::types::Int64Type>(|it| it as i64))
    };
    vec![
        ("image_id", Arc::new(Int64Array::from_iter_values(chunk.iter().map(|it| it.0.id)))),
        ("width", side(|image| image.width)),
        ("height", side(|image| image.height)),
    ]
}

fn object_columns(
    chunk: &[Entry],
    names: &BTreeMap<i64, String>,
) -> Outcome<Vec<(&'static str, ArrayRef)>> {
    let mut categories = ListBuilder::new(LargeStringBuilder::new());
    let mut boxes = ListBuilder::new(FixedSizeListBuilder::new(Float32Builder::new(), 4));
    let mut labels = ListBuilder::new(Int64Builder::new());
    let mut crowds = ListBuilder::new(BooleanBuilder::new());
    let mut areas = ListBuilder::new(Float32Builder::new());
    let mut polygons = ListBuilder::new(ListBuilder::new(ListBuilder::new(Float64Builder::new())));
    let mut runs = ListBuilder::new(ListBuilder::new(UInt32Builder::new()));
    for (image, annotations) in chunk {
        let mut ids = BTreeSet::new();
        for object in annotations.iter().filter(|it| it.is_object()) {
            let (Some(&[left, top, width, height]), Some(id)) =
                (object.bbox.as_deref(), object.category_id)
            else {
                refuse!(
                    "an annotation of image {} lacks a category_id, or a bbox of four numbers",
                    image.id
                );
            };
            ids.insert(id);
            boxes.values().values().append_slice(&[left, top, left + width, top + height]);
            boxes.values().append(true);
            labels.values().append_value(id);
            crowds.values().append_value(object.iscrowd.is_some_and(json::Flag::is_set));
            areas.values().append_value(object.area.unwrap_or(width * height));
            match &object.segmentation {
                Some(Segmentation::Polygons(all)) => {
                    for polygon in all {
                        polygons.values().values().values().append_slice(polygon);
                        polygons.values().values().append(true);
                    }
                }
                Some(Segmentation::Runs(all)) => runs.values().values().append_slice(all),
                None => {}
            }
            polygons.values().append(true);
            runs.values().append(true);
        }
        categories.append_value(ids.iter().map(|id| names.get(id)));
        boxes.append(true);
        labels.append(true);
        crowds.append(true);
        areas.append(true);
        polygons.append(true);
        runs.append(true);
    }
    Ok(vec![
        ("categories", Arc::new(categories.finish())),
        ("boxes", Arc::new(boxes.finish())),
        ("labels", Arc::new(labels.finish())),
        ("iscrowd", Arc::new(crowds.finish())),
        ("area", Arc::new(areas.finish())),
        (MASK_POLYGONS, Arc::new(polygons.finish())),
        (MASK_RUNS, Arc::new(runs.finish())),
    ])
}
