#include "new/models.h"

#include <string.h>

#define EMBED(symbol, path)                                                                                            \
    __asm__(".pushsection .rodata\n" #symbol ": .incbin \"" path "\"\n.byte 0\n.popsection");                          \
    extern const char symbol[] __attribute__((visibility("hidden"))) // NOLINT(bugprone-macro-parentheses): a name

EMBED(RESNET18_CFG, "cfg/resnet18.cfg");
EMBED(RESNET18_YOLO_CFG, "cfg/resnet18-yolo.cfg");
EMBED(RESNET50_CFG, "cfg/resnet50.cfg");
EMBED(MOBILENETV2_CFG, "cfg/mobilenetv2.cfg");
EMBED(EFFICIENTNET_B0_CFG, "cfg/efficientnet-b0.cfg");
EMBED(YOLOX_NANO_CFG, "cfg/yolox-nano.cfg");
EMBED(SMALL_CLASSIFIER_CFG, "cfg/resnet.cfg");
EMBED(SMALL_DETECTOR_CFG, "cfg/detector.cfg");

static const Download RESNET18 = {"timm/resnet18.a1_in1k",
                                  "491b427b45c94c7fb0e78b5474cc919aff584bbf",
                                  "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
                                  46807446,
                                  "Apache-2.0",
                                  NULL};
static const Download RESNET50 = {"timm/resnet50.a1_in1k",
                                  "767268603ca0cb0bfe326fa87277f19c419566ef",
                                  "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
                                  102469840,
                                  "Apache-2.0",
                                  NULL};
static const Download MOBILENETV2 = {"timm/mobilenetv2_100.ra_in1k",
                                     "5afa12513b048c79b9147a5d210e9bdc50035481",
                                     "55ea4fb3a96010b933710ebf44fc965b070d5cd054d3f35e44f2d1320b4a714e",
                                     14184144,
                                     "Apache-2.0",
                                     NULL};
static const Download EFFICIENTNET_B0 = {"timm/efficientnet_b0.ra_in1k",
                                         "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
                                         "d569899762ea9b1384ee07f4af64805cf8caa1c55f9253ebb1080dc40e87a2cd",
                                         21355344,
                                         "Apache-2.0",
                                         NULL};
static const Download YOLOX_NANO = {"Megvii-BaseDetection/YOLOX",
                                    "0.1.1rc0",
                                    "c789161ed43c8269fcd4e67c67eeeb4e80c622da2eb296a20bc6007bd18a0b7d",
                                    3659407,
                                    "Apache-2.0",
                                    "yolox_nano.onnx"};

bool add_coco_names(Strings *names) {
    char text[] =
        "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,stop sign,"
        "parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,backpack,umbrella,handbag,"
        "tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,baseball glove,skateboard,surfboard,"
        "tennis racket,bottle,wine glass,cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,"
        "hot dog,pizza,donut,cake,chair,couch,potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,"
        "keyboard,cell phone,microwave,oven,toaster,sink,refrigerator,book,clock,vase,scissors,teddy bear,"
        "hair drier,toothbrush";
    bool ok = true;
    for (char *rest = text, *name; ok && (name = strsep(&rest, ","));)
        ok = strings_add(names, name);
    return ok;
}

// The first of each kind is the default.
static const Model MODELS[] = {
    {"efficientnet-b0", false, "efficientnet-b0.cfg", EFFICIENTNET_B0_CFG, &EFFICIENTNET_B0},
    {"resnet18", false, "resnet18.cfg", RESNET18_CFG, &RESNET18},
    {"yolox-nano", true, "yolox-nano.cfg", YOLOX_NANO_CFG, &YOLOX_NANO},
    {"resnet18", true, "resnet18-yolo.cfg", RESNET18_YOLO_CFG, &RESNET18},
    {"resnet18-yolo", true, "resnet18-yolo.cfg", RESNET18_YOLO_CFG, &RESNET18},
    {"resnet50", false, "resnet50.cfg", RESNET50_CFG, &RESNET50},
    {"mobilenetv2", false, "mobilenetv2.cfg", MOBILENETV2_CFG, &MOBILENETV2},
    {"scratch", false, "resnet.cfg", SMALL_CLASSIFIER_CFG, NULL},
    {"scratch", true, "detector.cfg", SMALL_DETECTOR_CFG, NULL},
};

const char *model_names(void) {
    return "efficientnet-b0, resnet18, resnet50, mobilenetv2, yolox-nano, resnet18-yolo or scratch";
}

bool is_model_name(const char *name) {
    for (const Model *model = MODELS; model < MODELS + COUNT_OF(MODELS); model++)
        if (strcmp(name, model->name) == 0)
            return true;
    return false;
}

const Model *find_model(const char *name, bool detector) {
    for (const Model *model = MODELS; model < MODELS + COUNT_OF(MODELS); model++)
        if (model->detector == detector && (!name || strcmp(name, model->name) == 0))
            return model;
    error_set(detector ? "--from %s is a classifier, but the data has boxes; leave --from out, or name a detector's cfg"
                       : "--from %s is a detector, but no image has a label file with boxes; leave --from out, or add "
                         "the label files",
              name);
    return NULL;
}
