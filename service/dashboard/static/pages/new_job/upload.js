import { formOf, post } from "../../core/api.js";
import { element, show } from "../../core/dom.js";
import { bytes } from "../../core/format.js";
import { ifAllowed } from "../../core/session.js";
import { field } from "../../parts/blocks.js";
import { dropZone } from "../../parts/drop_zone.js";
import { loading, notice } from "../../parts/states.js";

/** Uploads files as one data set, and gives that to `uploaded`. */
export function uploader(uploaded) {
  const name = element("input", { placeholder: "The file's own" });
  const options = element("input", { placeholder: '{"decimal": ","}', spellcheck: "false" });
  const status = element("div");

  async function upload(files) {
    const size = files.reduce((sum, file) => sum + file.size, 0);
    show(status, loading(`Sending and reading ${bytes(size)}`));
    try {
      const dataset = await post(
        "datasets",
        formOf(files, { name: name.value, options: options.value }),
      );
      show(status);
      details.open = false;
      uploaded(dataset);
    } catch (error) {
      show(status, notice("bad", error.message));
    }
  }

  const formats =
    "CSV, xlsx, Parquet, HDF5, npz, IDX, or a zip with a folder of images for each class";
  const details = element(
    "details",
    element("summary", "Upload a data set"),
    element(
      "div.stack",
      element("div.pair", field("Name", name), field("Options, in JSON", options)),
      dropZone("Drop its files here, or choose them", formats, upload, ifAllowed()),
      status,
    ),
  );
  return details;
}
