// A list of images that was found in the data's folder, such as train.txt. It gives no labels, but its name may give
// their side. A list in Pascal VOC's ImageSets/Main/ names its images without their folder or extension.
#include "base/lines.h"
#include "dataset/labels/labels.h"
#include "image/read.h"

#include <string.h>

static bool claims_list(const FileStart *start) {
    Path first, stem = path_stem(start->path);
    const char *text = start->text + strspn(start->text, " \t\r\n");
    snprintf(first.text, sizeof first.text, "%.*s", (int)strcspn(text, "\r\n"), text);
    if (has_image_extension(unquote(trim(first.text))))
        return !strstr(first.text, "://");
    return !start->has_image && !strpbrk(start->text, ",;") &&
           (strcasecmp(path_name(path_folder(start->path).text), "Main") == 0 || !strpbrk(first.text, " \t")) &&
           is_listed("train training trainval val valid validation test testing", stem.text, strlen(stem.text)) &&
           (!strcasestr(start->path, "ImageSets/") || strcasestr(start->path, "ImageSets/Main/"));
}

static bool read_line(void *labels, char *line, int number) {
    return add_record(labels, unquote(line), number, 0, 0);
}

static bool read_list(Labels *labels, FILE *stream, const FileStart *start) {
    return read_stream_lines(stream, start->path, read_line, labels);
}

const LabelFormat LIST_FORMAT = {"lists", ".txt", claims_list, read_list, .is_sidecar = false};
