# A label that is no class of the model stands for those of these that are.
SYNONYMS = {
    label: classes.split()
    for labels, classes in {
        "person, child": "pedestrian",
        "rider, bicyclist": "cyclist bicyclist",
        "cyclist": "bicyclist bike",
        "bicycle, motorcycle, motorbike, motorcyclescooter, bike": "bike cyclist",
        "truck, bus, train, van, caravan, trailer, vehicle, truck bus, suvpickuptruck": "car",
        "traffic sign, traffic light, stop sign, trafficlight, signsymbol": "sign",
        "wall": "building fence",
        "house, bridge, tunnel, archway": "building",
        "guard rail": "fence",
        "column pole": "pole",
        "vegetation, tree, plant": "tree vegetation",
        "vegetationmisc": "vegetation tree grass",
        "terrain, grass": "grass vegetation",
        "lanemkgsdriv, lanemkgsnondriv": "road",
        "pavement": "sidewalk",
        "rail track": "railway",
    }.items()
    for label in labels.split(", ")
}
