#include "support/label_text.h"

#include "support/scratch.h"

LabelText read_label_text(const char *text, size_t size) {
    LabelText labels = {0};
    write_text("one/a.png", "");
    write_bytes("one/a.txt", text, size);
    labels.data = data_index("one", &(DataRequest){TASK_DETECTOR, 3, .train = true}, &labels.faults);
    if (labels.data) {
        labels.truths = labels.data->index.truths;
        labels.count = labels.data->index.entries[0].objects;
    }
    return labels;
}

void label_text_free(LabelText *labels) {
    data_close(labels->data);
    strings_free(&labels->faults);
}
