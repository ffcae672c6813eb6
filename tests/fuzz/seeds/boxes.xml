<annotation><size><width>8</width><height>6</height></size>
<object><name>ant</name><difficult>0</difficult><bndbox><xmin>1</xmin><ymin>2</ymin><xmax>4</xmax><ymax>5</ymax></bndbox></object>
</annotation>
