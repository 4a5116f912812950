"""Run by the system's Python: open layers as QGIS does, and print the colours that it gives each feature."""

import json
import sys

from qgis.core import QgsApplication, QgsExpressionContextUtils, QgsRenderContext, QgsVectorLayer


def colours(source):
    layer, context = QgsVectorLayer(source, "layer", "ogr"), QgsRenderContext()
    context.expressionContext().appendScope(QgsExpressionContextUtils.layerScope(layer))
    renderer, found = layer.renderer().clone(), []
    renderer.startRender(context, layer.fields())
    for feature in layer.getFeatures():
        context.expressionContext().setFeature(feature)
        found.append([symbol.color().name() for symbol in renderer.symbolsForFeature(feature, context)])
    renderer.stopRender(context)
    return found


application = QgsApplication([], False)
application.initQgis()
print(json.dumps([colours(source) for source in sys.argv[1:]]))
