// An equirectangular sky whose centre lies along +Z. It is in Resources so that builds keep it.
Shader "World360/Sky"
{
    Properties
    {
        [NoScaleOffset] _MainTex ("Panorama", 2D) = "grey" {}
    }
    SubShader
    {
        Tags { "Queue" = "Background" "RenderType" = "Background" "PreviewType" = "Skybox" }
        Cull Off
        ZWrite Off

        Pass
        {
            CGPROGRAM
            #pragma vertex Vertex
            #pragma fragment Fragment
            #pragma target 3.0
            #include "UnityCG.cginc"

            sampler2D _MainTex;

            struct Corner
            {
                float4 position : POSITION;
                UNITY_VERTEX_INPUT_INSTANCE_ID
            };

            struct Ray
            {
                float4 position : SV_POSITION;
                float3 direction : TEXCOORD0;
                UNITY_VERTEX_OUTPUT_STEREO
            };

            Ray Vertex(Corner corner)
            {
                Ray ray;
                UNITY_SETUP_INSTANCE_ID(corner);
                UNITY_INITIALIZE_VERTEX_OUTPUT_STEREO(ray);
                ray.position = UnityObjectToClipPos(corner.position);
                ray.direction = corner.position.xyz;
                return ray;
            }

            half4 Fragment(Ray ray) : SV_Target
            {
                float3 d = ray.direction;
                float2 uv = 0.5 + float2(atan2(d.x, d.z) / UNITY_TWO_PI, atan2(d.y, length(d.xz)) / UNITY_PI);
                return half4(tex2Dlod(_MainTex, float4(uv, 0, 0)).rgb, 1);
            }
            ENDCG
        }
    }
}
